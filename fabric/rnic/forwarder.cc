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
  if (posted == queue.forwarded) return;
  const u64 now = timeline_.is_instant() ? 0 : posix::monotonic_ns();
  for (; queue.seen != posted && queue.seen - queue.done < ring_entries; ++queue.seen) {
    const size_t index = queue.seen % ring_entries;
    queue.requests[index] = posted_request(rings, queue.seen);
    queue.due_ns[index] = timeline_.due_ns(queue.requests[index], now);
  }

  // Each is signaled onward, under its number, since the engine may sleep only once it knows that all are
  // done.
  std::array<WorkRequest, 32> chain;
  size_t count = 0;
  for (u64 next = queue.forwarded;
       next != queue.seen && count < chain.size() && queue.due_ns[next % ring_entries] <= now; ++next) {
    WorkRequest& request = chain[count++] = queue.requests[next % ring_entries];
    request.id = next;
    request.signaled = true;
  }
  if (count != 0 && queue.onward->post(std::span(chain).first(count))) queue.forwarded += count;
}

void Forwarder::complete(QueuePairRings& rings, Queue& queue) {
  for (int turn = 0; turn < completions_per_turn && queue.done != queue.forwarded; ++turn) {
    const std::optional<fabric::Completion> completion = queue.onward->poll();
    if (!completion) return;
    const WorkRequest& request = queue.requests[queue.done++ % ring_entries];
    const bool failed = completion->status != Status::success;
    const bool bad_page = !failed && request.opcode == Opcode::read &&
                          request.context != fabric::no_context &&
                          !queue.onward->context_saw_intact_page(request.context);
    if (!request.signaled && !failed && !bad_page) continue;
    if (const char* why = queue.onward->failure(); failed && why != nullptr && rings.failure[0] == 0)
      store_text(rings.failure, why);
    rings.complete(queue.completions, {request.id, completion->status, completion->copy}, queue.done,
                   bad_page ? request.context : fabric::no_context);
  }
}

}  // namespace farseal::rnic
