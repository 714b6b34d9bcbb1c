// Posting: ibv_post_send(), the ibv_wr_ builders and mlx5's setters. A queue pair's batch belongs to the
// thread that is building it, so only the doorbell takes the lock.
#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/native/verbs/fake/world.h"

namespace farseal::fake_rdma {
namespace {

constexpr size_t segment_bytes = 64;  // of a layout's four entries, a signature or a cipher
constexpr std::array<size_t, 5> block_sizes{512, 520, 4048, 4096, 4160};

int report(const char* rule) {
  const auto locked = lock_world();
  return violation(rule);
}

int ring_doorbell(QueuePair& queue_pair, std::vector<Work>& works) {
  const auto locked = lock_world();
  const ibv_qp_state state = queue_pair.qp_base.state;
  if (state != IBV_QPS_RTS && state != IBV_QPS_ERR) return violation("a request was posted before RTS");
  if (queue_pair.entries_posted - queue_pair.entries_freed + works.size() > queue_pair.sizes.max_send_wr)
    return ENOMEM;

  ++world().census.doorbells;
  for (Work& work : works) {
    work.entry = queue_pair.entries_posted++;
    if ((work.flags & IBV_SEND_FENCE) != 0) ++world().census.fences;
    Mkey* mkey = find(world().mkeys, work.local.lkey);
    if (mkey != nullptr && work.kind == Work::Kind::configure) {
      if (is_in_flight(*mkey)) violation("an mkey was configured while a transfer used it");
      if (std::exchange(mkey->awaits_check, false)) violation("a READ's mkey was never checked");
      const auto uses_mkey = [&](const Work& other) {
        return other.moves_data() && other.local.lkey == mkey->lkey;
      };
      if (std::ranges::none_of(works, uses_mkey)) ++world().census.lone_configures;
      if ((work.flags & IBV_SEND_SIGNALED) != 0) ++world().census.signaled_configures;
    } else if (mkey != nullptr && work.moves_data()) {
      if (queue_pair.scatters_to_cqe) violation("an indirect mkey was used with scatter-to-CQE");
      if (mkey->last_queue_pair == 0) ++world().census.mkeys_used;
      mkey->last_queue_pair = queue_pair.qp_base.qp_num;
      mkey->last_entry = work.entry;
    }
    queue_pair.posted.push_back(std::move(work));
  }
  return 0;
}

// Builders and setters return nothing. The first error waits for ibv_wr_complete().
void spoil(Batch& batch, int error) {
  if (batch.error == 0) batch.error = error;
}

Batch& batch_of(QueuePair& queue_pair) {
  if (!queue_pair.batch)
    queue_pair.batch.emplace().error = report("a builder was called before ibv_wr_start");
  return *queue_pair.batch;
}

void require_last_closed(Batch& batch) {
  if (batch.setters_due != 0 || batch.data_due)
    spoil(batch, report("a request was left short of its setters"));
}

Work& begin(QueuePair& queue_pair, Work::Kind kind, bool asked_for) {
  Batch& batch = batch_of(queue_pair);
  require_last_closed(batch);
  if (!asked_for) spoil(batch, report("a builder was called that the queue pair was not created with"));
  Work& work =
      batch.works.emplace_back(Work{.kind = kind, .id = queue_pair.wr_id, .flags = queue_pair.wr_flags});
  batch.data_due = work.moves_data();
  return work;
}

template <Work::Kind kind, u64 builder>
void begin_transfer(ibv_qp_ex* base, u32 key, u64 address) {
  auto& queue_pair = *static_cast<QueuePair*>(base);
  Work& work = begin(queue_pair, kind, (queue_pair.builders & builder) != 0);
  work.remote_key = key;
  work.remote_address = address;
}

void begin_invalidate(ibv_qp_ex* base, u32 key) {
  auto& queue_pair = *static_cast<QueuePair*>(base);
  begin(queue_pair, Work::Kind::invalidate, (queue_pair.builders & IBV_QP_EX_WITH_LOCAL_INV) != 0)
      .local.lkey = key;
}

void set_sge(ibv_qp_ex* base, u32 key, u64 address, u32 length) {
  Batch& batch = batch_of(*static_cast<QueuePair*>(base));
  if (!std::exchange(batch.data_due, false)) return spoil(batch, report("data was set for no transfer"));
  batch.works.back().local = {address, length, key};
}

Mkey mkey_being_configured(const Batch& batch) {
  const auto locked = lock_world();
  return *world().mkeys.at(batch.works.back().local.lkey);
}

void close_configure(QueuePair& queue_pair, Batch& batch) {
  const Mkey mkey = mkey_being_configured(batch);
  const Work configure = batch.works.back();
  const Setting& setting = configure.setting;
  const std::vector<ibv_sge> layout = setting.layout.value_or(std::vector<ibv_sge>());

  const bool transforms = setting.signature || setting.cipher;
  const size_t segments = round_up(layout.size(), 4) / 4 + (transforms ? 1 : 0) + (setting.cipher ? 1 : 0);
  if (layout.size() > mkey.max_entries ||
      segments * segment_bytes > std::max<size_t>(queue_pair.sizes.max_inline_data + 4, segment_bytes)) {
    spoil(batch, ENOMEM);
  }
  size_t memory_bytes = 0;
  for (const ibv_sge& piece : layout) memory_bytes += piece.length;
  if (setting.cipher && card_of(queue_pair.qp_base.context).nic.kind == Nic::Kind::single_block &&
      memory_bytes > setting.cipher->unit_bytes) {
    spoil(batch, EINVAL);
  }
  if (setting.signature)
    batch.works.push_back({.kind = Work::Kind::reload_seed, .id = configure.id, .local = configure.local});
}

void begin_configure(mlx5dv_qp_ex* base, mlx5dv_mkey* mkey, u8 setters, mlx5dv_mkey_conf_attr* attributes) {
  auto& queue_pair = *static_cast<QueuePair*>(base);
  begin(queue_pair, Work::Kind::configure, queue_pair.configures).local.lkey = mkey->lkey;
  Batch& batch = batch_of(queue_pair);
  if ((queue_pair.wr_flags & IBV_SEND_INLINE) == 0 || attributes->conf_flags != 0 ||
      attributes->comp_mask != 0)
    spoil(batch, EOPNOTSUPP);
  batch.setters_due = setters;
}

// `value` is empty if the caller's arguments were bad. The mkey must have been created with `needed`.
template <typename Value>
void set(mlx5dv_qp_ex* base, std::optional<Value> Setting::*part, u32 needed, std::optional<Value> value) {
  auto& queue_pair = *static_cast<QueuePair*>(base);
  Batch& batch = batch_of(queue_pair);
  if (batch.setters_due == 0) return spoil(batch, EINVAL);
  std::optional<Value>& place = batch.works.back().setting.*part;
  if (place || !value || (mkey_being_configured(batch).flags & needed) != needed) spoil(batch, EINVAL);
  place = std::move(value);
  if (--batch.setters_due == 0) close_configure(queue_pair, batch);
}

// Only a CRC64 on the wire is modelled.
std::optional<Signature> signature_of(const Nic& nic, const mlx5dv_sig_block_attr& wanted) {
  if (wanted.mem != nullptr || wanted.wire == nullptr || wanted.flags != 0 || wanted.comp_mask != 0)
    return {};
  const mlx5dv_sig_block_domain& wire = *wanted.wire;
  if (wire.sig_type != MLX5DV_SIG_TYPE_CRC || wire.comp_mask != 0 || wire.block_size >= block_sizes.size())
    return {};
  const mlx5dv_sig_crc& crc = *wire.sig.crc;
  if (crc.type != MLX5DV_SIG_CRC_TYPE_CRC64_XP10 || !nic.crc64 || (crc.seed != 0 && crc.seed != ~u64{0}))
    return {};
  return Signature{crc.seed, block_sizes[wire.block_size], wanted.check_mask};
}

std::optional<Cipher> cipher_of(const mlx5dv_crypto_attr& wanted) {
  if (wanted.crypto_standard != MLX5DV_CRYPTO_STANDARD_AES_XTS || wanted.dek == nullptr ||
      wanted.comp_mask != 0 || wanted.data_unit_size >= block_sizes.size()) {
    return {};
  }
  Cipher cipher{};
  cipher.encrypts_on_send = wanted.encrypt_on_tx;
  cipher.signs_first =
      wanted.signature_crypto_order == MLX5DV_SIGNATURE_CRYPTO_ORDER_SIGNATURE_BEFORE_CRYPTO_ON_TX;
  cipher.unit_bytes = block_sizes[wanted.data_unit_size];
  cipher.key = reinterpret_cast<const Key*>(wanted.dek)->number;
  std::memcpy(cipher.tweak.data(), wanted.initial_tweak, cipher.tweak.size());
  std::memcpy(cipher.tag.data(), wanted.keytag, cipher.tag.size());
  return cipher;
}

void start_batch(ibv_qp_ex* base) {
  auto& queue_pair = *static_cast<QueuePair*>(base);
  if (queue_pair.batch) report("ibv_wr_start was called twice");
  queue_pair.batch.emplace();
}

int complete_batch(ibv_qp_ex* base) {
  auto& queue_pair = *static_cast<QueuePair*>(base);
  Batch batch = std::move(batch_of(queue_pair));
  queue_pair.batch.reset();
  require_last_closed(batch);
  return batch.error != 0 ? batch.error : ring_doorbell(queue_pair, batch.works);
}

}  // namespace

bool is_in_flight(const Mkey& mkey) {
  const QueuePair* queue_pair = find(world().queue_pairs, mkey.last_queue_pair);
  return queue_pair != nullptr && queue_pair->entries_freed <= mkey.last_entry;
}

int post_send(ibv_qp* base, ibv_send_wr* chain, ibv_send_wr** refused) {
  *refused = chain;
  if (queue_pair_of(base).batch) return report("ibv_post_send was called inside a batch");
  std::vector<Work> works;
  for (const ibv_send_wr* request = chain; request != nullptr; request = request->next) {
    if (request->opcode == IBV_WR_BIND_MW || request->opcode == IBV_WR_LOCAL_INV) {
      const bool binds = request->opcode == IBV_WR_BIND_MW;
      works.push_back({.kind = binds ? Work::Kind::bind : Work::Kind::unbind,
                       .id = request->wr_id,
                       .flags = request->send_flags,
                       .remote_key = binds ? request->bind_mw.rkey : request->invalidate_rkey,
                       .binding = request->bind_mw.bind_info});
      continue;
    }
    if (request->num_sge != 1 ||
        (request->opcode != IBV_WR_RDMA_READ && request->opcode != IBV_WR_RDMA_WRITE))
      return EINVAL;
    works.push_back({.kind = request->opcode == IBV_WR_RDMA_READ ? Work::Kind::read : Work::Kind::write,
                     .id = request->wr_id,
                     .flags = request->send_flags,
                     .local = *request->sg_list,
                     .remote_key = request->wr.rdma.rkey,
                     .remote_address = request->wr.rdma.remote_addr});
  }
  return ring_doorbell(queue_pair_of(base), works);
}

void attach_builders(QueuePair& queue_pair) {
  queue_pair.wr_start = start_batch;
  queue_pair.wr_complete = complete_batch;
  queue_pair.wr_rdma_read = begin_transfer<Work::Kind::read, IBV_QP_EX_WITH_RDMA_READ>;
  queue_pair.wr_rdma_write = begin_transfer<Work::Kind::write, IBV_QP_EX_WITH_RDMA_WRITE>;
  queue_pair.wr_local_inv = begin_invalidate;
  queue_pair.wr_set_sge = set_sge;
  queue_pair.wr_mkey_configure = begin_configure;
  queue_pair.wr_set_mkey_access_flags = [](mlx5dv_qp_ex* base, u32 access) {
    set(base, &Setting::access, 0, std::optional(access));
  };
  queue_pair.wr_set_mkey_layout_list = [](mlx5dv_qp_ex* base, u16 count, const ibv_sge* pieces) {
    set(base, &Setting::layout, 0, std::optional(std::vector(pieces, pieces + count)));
  };
  queue_pair.wr_set_mkey_sig_block = [](mlx5dv_qp_ex* base, const mlx5dv_sig_block_attr* wanted) {
    const Nic& nic = card_of(static_cast<QueuePair*>(base)->qp_base.context).nic;
    set(base, &Setting::signature, MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE, signature_of(nic, *wanted));
  };
  queue_pair.wr_set_mkey_crypto = [](mlx5dv_qp_ex* base, const mlx5dv_crypto_attr* wanted) {
    set(base, &Setting::cipher, MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO, cipher_of(*wanted));
  };
}

}  // namespace farseal::fake_rdma
