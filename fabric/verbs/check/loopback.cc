#include "fabric/verbs/check/loopback.h"

namespace farseal::verbs {
namespace {

struct Port {
  ibv_ah_attr address{};
  ibv_mtu mtu{};
};

// RoCE has no LIDs. The table ends with the newest address under RoCE v2, the likeliest to be routable.
void address_by_gid(const Device& device, int table_size, ibv_ah_attr& address) {
  for (int index = std::min(table_size, 256) - 1; index >= 0; --index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(device.context(), address.port_num, index, &entry, 0) != 0) continue;
    address.is_global = 1;
    address.grh.dgid = entry.gid;
    address.grh.sgid_index = static_cast<u8>(index);
    address.grh.hop_limit = 1;
    return;
  }
  posix::fail(device.name(), " has no address: give its network interface one");
}

Port active_port(const Device& device) {
  for (int number = 1; number <= device.ports(); ++number) {
    ibv_port_attr state{};
    require_success(ibv_query_port(device.context(), number, &state), "query ", device.name());
    if (state.state != IBV_PORT_ACTIVE) continue;
    Port port{.mtu = state.active_mtu};
    port.address.port_num = static_cast<u8>(number);
    port.address.dlid = state.lid;
    if (state.link_layer == IBV_LINK_LAYER_ETHERNET) address_by_gid(device, state.gid_tbl_len, port.address);
    return port;
  }
  posix::fail(device.name(), " has no port that is up (see `rdma link`)");
}

QueuePair::Path path_to(const Port& port, const QueuePair& peer) {
  return [port, peer_number = peer.number()](ibv_qp_attr& attributes) {
    attributes.port_num = port.address.port_num;
    attributes.ah_attr = port.address;
    attributes.path_mtu = port.mtu;
    attributes.dest_qp_num = peer_number;
    attributes.retry_cnt = 7;
    if (attributes.qp_state == IBV_QPS_INIT)
      return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    if (attributes.qp_state == IBV_QPS_RTR) {
      return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    }
    return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_TIMEOUT;
  };
}

}  // namespace

Loopback::Loopback(const Device& device, ibv_pd* domain, QueuePair::Role role)
    : region_(register_remote(domain, memory_.bytes(), 0)),
      responder_(domain, QueuePair::Role::responder),
      endpoint_(std::make_shared<Endpoint>(Endpoint{nullptr, QueuePair(domain, role)})) {
  const Port port = active_port(device);
  responder_.connect(path_to(port, endpoint_->queue_pair), 1);
  endpoint_->queue_pair.connect(path_to(port, responder_), 1);
}

}  // namespace farseal::verbs
