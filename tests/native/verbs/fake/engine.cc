// The NIC at work: it runs posted requests, checks every key, and makes completions.
#include <utility>

#include "tests/native/verbs/fake/transforms.h"
#include "tests/native/verbs/fake/world.h"

namespace farseal::fake_rdma {
namespace {

struct Failure {
  ibv_wc_status status;
};

void require(bool condition, ibv_wc_status otherwise) {
  if (!condition) throw Failure{otherwise};
}

Flaw flaw_of(const QueuePair& queue_pair) { return card_of(queue_pair.qp_base.context).nic.flaw; }

std::span<u8> reach(const ibv_pd* domain, const ibv_sge& piece, unsigned access, ibv_wc_status otherwise) {
  const Region* region = find(world().regions, piece.lkey);
  require(region != nullptr && region->pd == domain && (region->access & access) == access &&
              fits_within(piece.addr - region->iova, piece.length, region->length),
          otherwise);
  return {static_cast<u8*>(region->addr) + (piece.addr - region->iova), piece.length};
}

std::span<u8> reach_remote(const QueuePair& requester, const Work& work) {
  QueuePair* peer = find(world().queue_pairs, requester.peer);
  require(peer != nullptr && peer->peer == requester.qp_base.qp_num &&
              (peer->qp_base.state == IBV_QPS_RTR || peer->qp_base.state == IBV_QPS_RTS),
          IBV_WC_RETRY_EXC_ERR);
  const bool reading = work.kind == Work::Kind::read;
  const unsigned access = reading ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  require(!reading || requester.reads_sent > 0, IBV_WC_LOC_QP_OP_ERR);
  try {
    require(!reading || requester.reads_sent <= peer->reads_served, IBV_WC_REM_INV_REQ_ERR);
    const Mkey* mkey = find(world().mkeys, work.local.lkey);
    require(
        flaw_of(requester) != Flaw::garbles_unfinished_block || mkey == nullptr || !mkey->setting.signature,
        IBV_WC_REM_INV_REQ_ERR);
    require((peer->access & access) != 0, IBV_WC_REM_ACCESS_ERR);
    if (const std::span<u8> bytes = reach_through_window(*peer, work, access); !bytes.empty()) return bytes;
    return reach(peer->qp_base.pd, {work.remote_address, work.local.length, work.remote_key}, access,
                 IBV_WC_REM_ACCESS_ERR);
  } catch (const Failure&) {
    peer->qp_base.state = IBV_QPS_ERR;
    throw;
  }
}

// The local end of one transfer through an mkey.
class MkeyTransfer {
 public:
  MkeyTransfer(const QueuePair& queue_pair, Mkey& mkey, const Work& work)
      : mkey_(mkey), setting_(mkey.setting), nic_(card_of(queue_pair.qp_base.context).nic) {
    const unsigned access = work.kind == Work::Kind::read ? IBV_ACCESS_LOCAL_WRITE : 0;
    require(mkey.domain == queue_pair.qp_base.pd && (setting_.access.value_or(0) & access) == access &&
                work.local.addr == 0 &&
                setting_.cipher.has_value() == ((mkey.flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO) != 0),
            IBV_WC_LOC_PROT_ERR);
    const size_t memory_bytes = without_crcs(work.local.length);
    size_t left = memory_bytes;
    for (ibv_sge piece : setting_.layout.value_or(std::vector<ibv_sge>())) {
      piece.length = static_cast<u32>(std::min<size_t>(piece.length, left));
      memory_.push_back(reach(mkey.domain, piece, access, IBV_WC_LOC_PROT_ERR));
      left -= piece.length;
    }
    require(left == 0, IBV_WC_LOC_PROT_ERR);
    if (setting_.cipher)
      find_key(*setting_.cipher, setting_.cipher->signs_first ? work.local.length : memory_bytes);
  }

  Bytes send() {
    Bytes stream;
    for (const std::span<u8> piece : memory_) stream.insert(stream.end(), piece.begin(), piece.end());
    transform(true, stream);
    return stream;
  }

  // Stores even a bad page.
  bool receive(Bytes stream) {
    const bool intact = transform(false, stream);
    std::span<const u8> rest = stream;
    for (const std::span<u8> piece : memory_) {
      const size_t bytes = std::min(piece.size(), rest.size());
      std::copy_n(rest.begin(), bytes, piece.begin());
      rest = rest.subspan(bytes);
    }
    return intact;
  }

 private:
  size_t without_crcs(size_t wire_bytes) const {
    if (!setting_.signature) return wire_bytes;
    const size_t block_bytes = setting_.signature->block_bytes;
    const size_t unfinished = wire_bytes % (block_bytes + crc_bytes);
    require(unfinished < block_bytes && (unfinished == 0 || nic_.flaw != Flaw::refuses_unfinished_block),
            IBV_WC_LOC_LEN_ERR);
    return wire_bytes / (block_bytes + crc_bytes) * block_bytes + unfinished;
  }

  void find_key(const Cipher& cipher, size_t job_bytes) {
    require(is_valid_job(job_bytes, cipher.unit_bytes) &&
                (nic_.kind == Nic::Kind::multi_block || job_bytes <= cipher.unit_bytes),
            IBV_WC_LOC_LEN_ERR);
    key_ = find(world().keys, cipher.key);
    require(key_ != nullptr && key_->domain == mkey_.domain &&
                (key_->tag.value_or(cipher.tag) == cipher.tag || nic_.flaw == Flaw::ignores_key_tag),
            IBV_WC_LOC_PROT_ERR);
  }

  bool transform(bool sending, Bytes& stream) {
    const std::optional<Cipher>& cipher = setting_.cipher;
    const bool cipher_first = cipher && cipher->signs_first != sending;
    bool intact = true;
    if (cipher_first) apply_cipher(*cipher, key_->bytes, nic_.flaw, sending, stream);
    if (setting_.signature)
      intact = apply_signature(*setting_.signature, nic_.flaw, sending, mkey_.crc_register, stream);
    if (cipher && !cipher_first) apply_cipher(*cipher, key_->bytes, nic_.flaw, sending, stream);
    if (cipher) ++world().census.encrypted_transfers;
    if (setting_.signature) ++world().census.signed_transfers;
    return intact;
  }

  Mkey& mkey_;
  const Setting& setting_;
  const Nic& nic_;
  std::vector<std::span<u8>> memory_;
  const Key* key_ = nullptr;
};

// Checks a transfer's keys, and moves its bytes if `now`.
void transfer(const QueuePair& queue_pair, const Work& work, bool now, Completion& completion) {
  const bool reading = work.kind == Work::Kind::read;
  require((work.flags & IBV_SEND_INLINE) == 0, IBV_WC_LOC_QP_OP_ERR);  // left over from a configure
  Mkey* mkey = find(world().mkeys, work.local.lkey);
  if (mkey == nullptr) {
    const std::span<u8> local =
        reach(queue_pair.qp_base.pd, work.local, reading ? IBV_ACCESS_LOCAL_WRITE : 0, IBV_WC_LOC_PROT_ERR);
    const std::span<u8> remote = reach_remote(queue_pair, work);
    if (!now) return;
    std::ranges::copy(reading ? remote : local, (reading ? local : remote).begin());
    const std::span<const u8> watched = world().watched;
    if (fits_within(reinterpret_cast<u64>(local.data()) - reinterpret_cast<u64>(watched.data()), local.size(),
                    watched.size()))
      ++world().census.watched_transfers;
    return;
  }
  MkeyTransfer local(queue_pair, *mkey, work);
  const std::span<u8> remote = reach_remote(queue_pair, work);
  if (!now) return;
  if (!reading) {
    std::ranges::copy(local.send(), remote.begin());
    return;
  }
  completion.bad_crc = !local.receive({remote.begin(), remote.end()});
  if (mkey->setting.signature) completion.checked_mkey = mkey->lkey;
}

void change_mkey(const QueuePair& queue_pair, const Work& work) {
  Mkey* mkey = find(world().mkeys, work.local.lkey);
  require(mkey != nullptr && mkey->domain == queue_pair.qp_base.pd, IBV_WC_MW_BIND_ERR);
  Setting& setting = mkey->setting;
  if (work.kind == Work::Kind::invalidate) setting = {};
  if (work.kind == Work::Kind::reload_seed && setting.signature) mkey->crc_register = setting.signature->seed;
  if (work.setting.access) setting.access = work.setting.access;
  if (work.setting.layout) setting.layout = work.setting.layout;
  if (work.setting.signature) setting.signature = work.setting.signature;
  if (work.setting.cipher && (++mkey->configures <= 6 || flaw_of(queue_pair) != Flaw::wears_mkey_out))
    setting.cipher = work.setting.cipher;
}

void complete(const QueuePair& queue_pair, const Work& work, Completion completion) {
  ibv_wc& shown = completion.public_part;
  if (shown.status == IBV_WC_SUCCESS && (work.flags & IBV_SEND_SIGNALED) == 0 && !queue_pair.signals_all)
    return;
  shown.wr_id = work.id;
  shown.qp_num = queue_pair.qp_base.qp_num;
  completion.entry = work.entry;

  auto& queue = *static_cast<CompletionQueue*>(queue_pair.qp_base.send_cq);
  queue.waiting.push_back(completion);
  if (completion.bad_crc) ++queue.bad_crcs;
  ++world().census.completions;
  if (queue.waiting.size() + queue.bad_crcs > static_cast<size_t>(queue.cqe) &&
      !std::exchange(queue.overrun, true))
    violation("a completion queue overflowed");
}

// Runs requests that have no fence between them, READs last. Returns how many: it stops after a failure.
size_t run_unfenced(QueuePair& queue_pair, std::span<const Work> works) {
  std::vector<Completion> completions;
  const auto attempt = [&](size_t index, bool now) {
    try {
      require(queue_pair.qp_base.state == IBV_QPS_RTS, IBV_WC_WR_FLUSH_ERR);
      if (works[index].moves_data()) {
        transfer(queue_pair, works[index], now, completions[index]);
      } else if (works[index].kind >= Work::Kind::bind) {
        require(change_window(queue_pair, works[index]), IBV_WC_MW_BIND_ERR);
      } else {
        change_mkey(queue_pair, works[index]);
      }
      return true;
    } catch (const Failure& failure) {
      completions.resize(index + 1);
      completions[index].public_part.status = failure.status;
      return false;
    }
  };

  bool failed = false;
  for (size_t index = 0; index < works.size() && !failed; ++index) {
    if (index != 0 && (works[index].flags & IBV_SEND_FENCE) != 0) break;
    completions.emplace_back();
    failed = !attempt(index, works[index].kind != Work::Kind::read);
  }
  for (size_t index = 0; index < completions.size(); ++index) {
    if (works[index].kind == Work::Kind::read && completions[index].public_part.status == IBV_WC_SUCCESS)
      failed |= !attempt(index, true);
    complete(queue_pair, works[index], completions[index]);
  }
  if (failed) queue_pair.qp_base.state = IBV_QPS_ERR;
  return completions.size();
}

}  // namespace

void run(QueuePair& queue_pair) {
  if (world().stalled) return;
  const auto signs = [](const Work& work) { return work.setting.signature.has_value(); };
  if (flaw_of(queue_pair) == Flaw::hangs_on_unfinished_block && std::ranges::any_of(queue_pair.posted, signs))
    return;
  const std::vector<Work> works = std::exchange(queue_pair.posted, {});
  for (std::span rest(works); !rest.empty();) rest = rest.subspan(run_unfenced(queue_pair, rest));
}

int poll_cq(ibv_cq* base, int most, ibv_wc* found) {
  const auto locked = lock_world();
  auto& queue = *static_cast<CompletionQueue*>(base);
  for (const auto& [number, queue_pair] : world().queue_pairs) {
    if (queue_pair->qp_base.send_cq == base) run(*queue_pair);
  }
  if (queue.overrun) return -EOVERFLOW;

  int count = 0;
  for (; count < most && !queue.waiting.empty(); queue.waiting.pop_front()) {
    const Completion& completion = queue.waiting.front();
    found[count++] = completion.public_part;
    world().queue_pairs.at(completion.public_part.qp_num)->entries_freed = completion.entry + 1;
    if (completion.bad_crc) --queue.bad_crcs;
    // The library learns of a bad CRC only as it polls.
    if (Mkey* mkey = find(world().mkeys, completion.checked_mkey)) {
      mkey->awaits_check = true;
      mkey->bad_crc_recorded |= completion.bad_crc;
    }
  }
  return count;
}

}  // namespace farseal::fake_rdma
