#include "fabric/rnic/mapped_link.h"

#include <cstring>

namespace farseal::fabric {

QueuePair* MappedLink::create_queue_pair(size_t work_requests) {
  return work_requests <= deepest ? &queues_.emplace_back(*this, work_requests) : nullptr;
}

// A slot spans two pages of the pool, and each misses the TLB as well as the cache, so both are prefetched.
void MappedLink::expect_read(u64 remote) {
  for (const u64 start : {remote, round_up(remote + 1, page_bytes)}) {
    for (u64 line = 0; line < 4; ++line) {
      if (const u64 at = start + line * cache_line_bytes; at < pool_.size()) __builtin_prefetch(&pool_[at]);
    }
  }
}

Status MappedLink::execute(const WorkRequest& request) const {
  const bool reading = request.opcode == Opcode::read;
  if ((!reading && request.opcode != Opcode::write) || request.context != no_context)
    return Status::bad_request;
  if (!fits_within(request.local, request.length, local_memory_.size())) return Status::local_access_error;
  if (!fits_within(request.remote, request.length, pool_.size())) return Status::remote_access_error;
  u8* local = local_memory_.data() + request.local;
  u8* remote = pool_.data() + request.remote;
  std::memcpy(reading ? local : remote, reading ? remote : local, request.length);
  return Status::success;
}

bool MappedLink::Queue::post(std::span<const WorkRequest> chain) {
  if (chain.size() > depth_ - (posted_ - done_)) return false;
  for (const WorkRequest& request : chain) {
    const Status status = failed_ ? Status::flushed : link_.execute(request);
    failed_ = status != Status::success;
    ++posted_;
    if (request.signaled || failed_) completions_[completed_++ % deepest] = {{request.id, status}, posted_};
  }
  return true;
}

std::optional<Completion> MappedLink::Queue::poll() {
  if (polled_ == completed_) return std::nullopt;
  const Entry& entry = completions_[polled_++ % deepest];
  done_ = entry.requests_done;
  return entry.completion;
}

}  // namespace farseal::fabric
