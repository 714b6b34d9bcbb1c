#include "fabric/rnic/requester.h"

#include <cstring>

#include "base/posix/clock.h"
#include "fabric/rnic/posted_request.h"

namespace farseal::rnic {
namespace {

using fabric::Opcode;
using fabric::Status;
using fabric::WorkRequest;

// Short, so that a demand read never waits for a whole batch of write-backs.
constexpr int requests_per_turn = 4;

}  // namespace

Requester::Requester(const Wiring& wiring, secure::CpuEngine& cipher) : wiring_(wiring), cipher_(cipher) {
  wiring_.device.node_bytes = wiring_.pool.size();
  wiring_.device.node_name = {"shm://"};
}

bool Requester::serve(Share share) {
  const size_t open =
      std::min<size_t>(wiring_.device.queue_pairs_open.load(std::memory_order_acquire), max_queue_pairs);
  bool busy = false;
  for (size_t index = share.first; index < open; index += share.threads)
    busy |= take_turn(wiring_.device.queue_pairs[index], queues_[index]);
  return busy;
}

bool Requester::take_turn(QueuePairRings& rings, Queue& queue) {
  const u64 posted = rings.doorbell.load(std::memory_order_acquire);
  if (posted == queue.done) return false;

  const u64 now = timeline_.is_instant() ? 0 : posix::monotonic_ns();
  for (; queue.seen != posted && queue.seen - queue.done < ring_entries; ++queue.seen) {
    if (now != 0)
      queue.due_ns[queue.seen % ring_entries] = timeline_.due_ns(posted_request(rings, queue.seen), now);
    __builtin_prefetch(&rings.requests[queue.seen % ring_entries]);
  }

  for (int turn = 0; turn < requests_per_turn && queue.done != queue.seen; ++turn) {
    if (queue.due_ns[queue.done % ring_entries] > now) break;
    const WorkRequest request = posted_request(rings, queue.done++);
    if (request.opcode == Opcode::read) warm_next_read(rings, queue, now);
    const Outcome outcome = queue.failed ? Outcome{Status::flushed} : execute(request, queue);
    queue.failed = outcome.status != Status::success;
    if (!request.signaled && !queue.failed && !outcome.bad_page) continue;
    rings.complete(queue.completions, {request.id, outcome.status}, queue.done,
                   outcome.bad_page ? request.context : fabric::no_context);
  }
  return true;
}

// A cold page starts with a TLB miss and a few cache misses, which can pass while the one before it is moved.
void Requester::warm_next_read(const QueuePairRings& rings, const Queue& queue, u64 now) const {
  for (u64 next = queue.done; next != queue.seen && next < queue.done + 2; ++next) {
    const WorkRequest& request = rings.requests[next % ring_entries].request;
    const u64 remote = request.remote;
    if (request.opcode != Opcode::read) continue;
    if (queue.due_ns[next % ring_entries] > now ||
        !fits_within(remote, secure::sealed_bytes, wiring_.pool.size()))
      return;
    for (size_t offset = 0; offset < 4 * cache_line_bytes; offset += cache_line_bytes)
      __builtin_prefetch(&wiring_.pool[remote + offset]);
    __builtin_prefetch(&wiring_.pool[remote + page_bytes]);
    return;
  }
}

Requester::Outcome Requester::execute(const WorkRequest& request, Queue& queue) {
  switch (request.opcode) {
    case Opcode::read:
    case Opcode::write:
      return transfer(request, queue);
    case Opcode::configure:
    case Opcode::create_context:
      return {configure(request, queue)};
    case Opcode::load_key:
    case Opcode::load_gcm_key:
    case Opcode::drop_key:
      return {change_key(request)};
    case Opcode::release:
      break;
  }
  return {Status::bad_request};
}

Requester::Outcome Requester::transfer(const WorkRequest& request, Queue& queue) {
  const bool offloaded = request.context != fabric::no_context;
  if (!fits_within(request.local, offloaded ? page_bytes : request.length, wiring_.local_memory.size())) {
    return {Status::local_access_error};
  }
  if (!fits_within(request.remote, request.length, wiring_.pool.size())) return {Status::remote_access_error};
  u8* local = wiring_.local_memory.data() + request.local;
  u8* remote = wiring_.pool.data() + request.remote;
  const bool reading = request.opcode == Opcode::read;

  if (!offloaded) {
    std::memcpy(reading ? local : remote, reading ? remote : local, request.length);
    return {};
  }
  if (request.context >= contexts_per_queue_pair || request.length != secure::sealed_bytes) {
    return {Status::bad_request};
  }
  // One configure serves one transfer, so a forgotten configure cannot reuse a tweak.
  const Context context = std::exchange(queue.contexts[request.context], {});
  if (context.key == nullptr || !context.key->loaded()) return {Status::bad_request};
  if (reading) return {.bad_page = !cipher_.open(*context.key, context.tweak, remote, local)};
  if (!tweak_fits(context.key->cipher(), context.tweak)) return {Status::bad_request};
  cipher_.seal(*context.key, context.tweak, local, remote);
  return {};
}

Status Requester::configure(const WorkRequest& request, Queue& queue) {
  if (request.context >= contexts_per_queue_pair || request.key >= fabric::max_keys)
    return Status::bad_request;
  const Context configured{&keys_[request.key], {request.tweak[0], request.tweak[1]}};
  queue.contexts[request.context] = request.opcode == Opcode::configure ? configured : Context{};
  return Status::success;
}

Status Requester::change_key(const WorkRequest& request) {
  if (request.key >= fabric::max_keys) return Status::bad_request;
  keys_[request.key].wipe();
  cipher_.forget_keys();
  if (request.opcode == Opcode::drop_key) return Status::success;
  if (!fits_within(request.local, request.length, wiring_.local_memory.size())) {
    return Status::local_access_error;
  }
  const secure::Cipher cipher =
      request.opcode == Opcode::load_gcm_key ? secure::Cipher::aes_gcm : secure::Cipher::xts_crc64;
  const bool loaded =
      keys_[request.key].load(wiring_.local_memory.subspan(request.local, request.length), cipher);
  return loaded ? Status::success : Status::bad_request;
}

}  // namespace farseal::rnic
