#include "fabric/verbs/queue_pair.h"

#include <infiniband/mlx5dv.h>

#include "fabric/channel.h"

namespace farseal::verbs {
namespace {

// An offloaded page takes a configure, a reload of the CRC's seed, and the data request.
constexpr u32 entries_per_offload = 3;
// A configure carries its layout, signature and key inline, which takes at least 188 bytes.
constexpr u32 configure_bytes = 512;

// 4.096 us times 2 to this power: 134 ms, so that seven retries take about a second. RoCE's default waits
// up to 2 s for each lost packet.
constexpr u8 retransmit_exponent = 15;

u32 send_entries(QueuePair::Role role) {
  if (role == QueuePair::Role::responder) return 1;
  return fabric::Channel::depth * (role == QueuePair::Role::requester ? 1 : entries_per_offload);
}

ibv_qp* create_plain(ibv_pd* domain, ibv_cq* completions, const ibv_qp_cap& sizes) {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = completions;
  wanted.cap = sizes;
  wanted.qp_type = IBV_QPT_RC;
  return ibv_create_qp(domain, &wanted);
}

ibv_qp* create_offloading(ibv_pd* domain, ibv_cq* completions, const ibv_qp_cap& sizes) {
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = wanted.recv_cq = completions;
  wanted.cap = sizes;
  wanted.cap.max_inline_data = configure_bytes;
  wanted.qp_type = IBV_QPT_RC;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.pd = domain;
  // rdma-core 44.0 leaves room for a configure only if it is also asked for local invalidation.
  wanted.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_LOCAL_INV;

  mlx5dv_qp_init_attr mlx5{};
  mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
  mlx5.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;  // which indirect mkeys cannot work with
  mlx5.send_ops_flags = MLX5DV_QP_EX_WITH_MKEY_CONFIGURE;
  return mlx5dv_create_qp(domain->context, &wanted, &mlx5);
}

}  // namespace

QueuePair::QueuePair(ibv_pd* domain, Role role) : role_(role) {
  ibv_qp_cap sizes{};
  sizes.max_send_wr = send_entries(role);
  sizes.max_recv_wr = sizes.max_send_sge = sizes.max_recv_sge = 1;

  // After an error every entry completes, signaled or not, and each bad CRC takes a place of its own.
  const bool offloading = role == Role::offloading_requester;
  const auto places = static_cast<int>(sizes.max_send_wr + (offloading ? fabric::Channel::depth : 0));
  completions_.reset(
      pinned(ibv_create_cq(domain->context, places, nullptr, nullptr, 0), "create a completion queue"));
  queue_pair_.reset(pinned((offloading ? create_offloading : create_plain)(domain, completions(), sizes),
                           "create a queue pair"));
}

void QueuePair::connect(const Path& path, u8 reads) {
  const bool responds = role_ == Role::responder;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    const int mask = path(attributes);  // which picks from these too
    attributes.qp_access_flags = responds ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0;
    attributes.max_dest_rd_atomic = responds ? reads : 0;
    attributes.max_rd_atomic = responds ? 0 : reads;
    attributes.timeout = retransmit_exponent;
    require_success(ibv_modify_qp(get(), &attributes, mask), "connect a queue pair");
  }
}

void QueuePair::stop() {
  if (std::exchange(stopped_, true) || !queue_pair_.get_deleter().in_owner()) return;
  // The error state would not do: requests are flushed from it some time after the call returns. This fails
  // only if the device is gone, and its DMA with it.
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RESET;
  ibv_modify_qp(get(), &attributes, IBV_QP_STATE);
}

}  // namespace farseal::verbs
