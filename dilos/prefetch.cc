// Fetching what a Prefetcher asks for.
#include "dilos/pager.h"

namespace farseal::dilos {

void Pager::hint(size_t lane_number, PageNumber first, u64 count) {
  Lane& lane = lanes_[lane_number %= lane_count_];
  const TryLocked held(lane.predicting);
  if (!held || lane.prefetcher == nullptr) return;
  lane.prefetcher->fit_to(cap_pages());
  prefetch(lane_number, lane.prefetcher->on_hint(first, count), false);
}

void Pager::prefetch_for(const Fault& fault) {
  Lane& lane = lanes_[fault.lane];
  const TryLocked held(lane.predicting);
  if (!held) return;
  lane.prefetcher->fit_to(cap_pages());
  const auto pages = fault.fetched ? lane.prefetcher->on_miss(fault.page, *fault.entry, fault.absence)
                                   : lane.prefetcher->on_wait(fault.page, *fault.entry);
  if (pages.empty()) return;
  prefetch(fault.lane, pages, fault.writing);
  // Those that are here already go in before the thread is woken, or it would fault on the next at once.
  finish_prefetches(fault.lane);
}

// Best effort: it gives up rather than wait for a transfer.
void Pager::prefetch(size_t lane, std::span<const PageNumber> pages, bool is_beside_write) {
  PrefetchQueue& queue = prefetch_queues_[lane % background_count_];
  const TryLocked held(queue.lock);
  if (!held) return;
  u64 count = 0;
  const size_t depth = 2 * Prefetcher::widest_window(cap_pages());
  for (const PageNumber page : pages) {
    if (queue.transfers->in_flight() >= depth || !has_room_ahead(lane)) break;
    PageEntry& entry = table_[page];
    if (host_.is_off_limits(page) || !claim(lane, page, entry, PageState::remote, Admission::Cause::prefetch))
      continue;
    entry.set(prefetched | (is_beside_write ? beside_write : 0));
    start_fetch(queue, page, entry, false);
    trace(Event::prefetch, page);
    ++count;
  }
  counters_.fetches.on(lane).add(count);
  counters_.prefetches.on(lane).add(count);
  queue.transfers->flush();
}

// All that have arrived go to the host together, since Linux can then map a run with one call.
bool Pager::finish_prefetches(size_t lane) {
  PrefetchQueue& queue = prefetch_queues_[lane % background_count_];
  if (!queue.is_busy.load(std::memory_order_acquire)) return false;
  const TryLocked held(queue.lock);
  if (!held) return true;
  size_t count = 0;
  while (count < queue.arrivals.size()) {
    const std::optional<Arrival> arrival = finish_fetch(queue, lane);
    if (!arrival) break;
    queue.arrivals[count++] = *arrival;
  }
  const auto arrived = std::span(queue.arrivals).first(count);
  if (!arrived.empty()) host_.install_prefetched(arrived);
  for (const Arrival& arrival : arrived)
    table_[arrival.page].unlock(arrival.writable ? PageState::dirty : PageState::clean);
  if (!queue.transfers->idle()) return true;
  queue.is_busy.store(false, std::memory_order_release);
  return false;
}

}  // namespace farseal::dilos
