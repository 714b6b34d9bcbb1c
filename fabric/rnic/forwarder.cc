#include "fabric/rnic/forwarder.h"

#include <string_view>

#include "base/posix/clock.h"
#include "fabric/rnic/posted_request.h"

namespace farseal::rnic {
namespace {

using fabric::Opcode;
using fabric::Status;
using fabric::WorkRequest;

constexpr int completions_per_turn = 8;

template <size_t Size>
void store_text(std::array<char, Size>& place, std::string_view text) {
  place = {};
  text.copy(place.data(), Size - 1);
}

}  // namespace

Forwarder::Forwarder(DeviceMemory& device, fabric::Link& link, u64 link_delay_ns, const NicModel& model)
    : device_(device), link_(link), timeline_(model, link_delay_ns) {
  device.node_bytes = link.node_bytes();
  device.watches_its_nodes = link.watches_its_nodes();
  device.links_queue_pairs = static_cast<u32>(std::min(link.most_queue_pairs(), max_queue_pairs));
  device.takes_extents_back = link.takes_extents_back();
  device.offloads_in_hardware = link.offloads_in_hardware();
  store_text(device.node_name, link.node_name());
}

bool Forwarder::serve(Share share) {
  const size_t open =
      std::min<size_t>(device_.queue_pairs_open.load(std::memory_order_acquire), max_queue_pairs);
  bool busy = false;
  for (size_t index = share.first; index < open; index += share.threads) {
    Queue& queue = queues_[index];
    // Only now, since a program may use the link's queue pairs without us.
    if (queue.onward == nullptr) queue.onward = link_.create_queue_pair(ring_entries);
    if (queue.onward == nullptr) break;
    forward(device_.queue_pairs[index], queue);
    busy |= queue.seen != queue.done;
    if (queue.forwarded != queue.done) complete(device_.queue_pairs[index], queue);
  }
  return busy;
}

void Forwarder::forward(const QueuePairRings& rings, Queue& queue) {
  const u64 posted = rings.doorbell.load(std::memory_order_acquire);
  // So that the next chain's cache misses overlap the doorbell's.
  for (u64 next = queue.seen; next != queue.seen + 2; ++next)
    __builtin_prefetch(&rings.requests[next % ring_entries]);
  if (posted == queue.forwarded) return;
  const u64 now = timeline_.is_instant() ? 0 : posix::monotonic_ns();
  for (; queue.seen != posted && queue.seen - queue.done < ring_entries; ++queue.seen) {
    WorkRequest& request = queue.requests[queue.seen % ring_entries] = posted_request(rings, queue.seen);
    queue.originals[queue.seen % ring_entries] = {request.id, now != 0 ? timeline_.due_ns(request, now) : 0,
                                                  request.signaled};
    request.id = queue.seen;
    request.signaled |= request.opcode != Opcode::configure;
  }

  // A chain is posted where it lies, so one that wraps around takes two turns.
  const size_t first = queue.forwarded % ring_entries;
  const size_t most = std::min<u64>(queue.seen - queue.forwarded, ring_entries - first);
  size_t count = 0;
  while (count < most && queue.originals[first + count].due_ns <= now) ++count;
  if (count == 0) return;
  // The engine may sleep only once it knows that all are done.
  queue.requests[first + count - 1].signaled = true;
  if (queue.onward->post(std::span(queue.requests).subspan(first, count))) queue.forwarded += count;
}

void Forwarder::complete(QueuePairRings& rings, Queue& queue) {
  for (int turn = 0; turn < completions_per_turn && queue.done != queue.forwarded; ++turn) {
    const std::optional<fabric::Completion> completion = queue.onward->poll();
    if (!completion) return;
    queue.done = completion->id + 1;
    const WorkRequest& request = queue.requests[completion->id % ring_entries];
    const Original& original = queue.originals[completion->id % ring_entries];
    const bool failed = completion->status != Status::success;
    const bool bad_page = !failed && request.opcode == Opcode::read &&
                          request.context != fabric::no_context &&
                          !queue.onward->context_saw_intact_page(request.context);
    if (!original.signaled && !failed && !bad_page) continue;
    if (const char* why = failed ? queue.onward->failure() : nullptr; why != nullptr && rings.failure[0] == 0)
      store_text(rings.failure, why);
    rings.complete(queue.completions, {original.id, completion->status, completion->copy}, queue.done,
                   bad_page ? request.context : fabric::no_context);
  }
}

}  // namespace farseal::rnic
