// Fetching what a Prefetcher asks for, on a queue pair that no demand read waits behind.
#include "dilos/pager.h"

namespace farseal::dilos {

void Pager::hint(Prefetcher& prefetcher, PageNumber first, u64 count) {
  if (prefetch_policy_ != PrefetchPolicy::none) prefetch(prefetcher.on_hint(first, count, prefetch_window_));
}

// Best effort: it skips what is not remote, and gives up rather than wait for anything.
void Pager::prefetch(const PrefetchPlan& plan) {
  if (plan.count <= 0) return;
  const TryLocked held(prefetch_lane_.lock);
  if (!held) return;
  for (i64 index = 0; index < plan.count && prefetch_lane_.queue->room() > 0; ++index) {
    const auto page = static_cast<PageNumber>(plan.first + index * plan.stride);
    PageEntry* entry = table_.find(page);
    if (entry == nullptr || entry->state.load(std::memory_order_relaxed) != PageState::remote) continue;
    if (resident_.free_cells() < batch_) reclaim(batch_);
    if (resident_.free_cells() <= batch_ / 2) break;  // the rest are for faults
    if (!claim(page, *entry, PageState::remote)) continue;
    start_fetch(prefetch_lane_, page, *entry, false);
    counters_.prefetches.add();
  }
  prefetch_lane_.queue->flush();
}

// All that have arrived go to the host together, since Linux can then map a run with one call.
void Pager::finish_prefetches() {
  if (!prefetch_lane_.fetching.load(std::memory_order_relaxed)) return;
  const TryLocked held(prefetch_lane_.lock);
  if (!held) return;
  size_t count = 0;
  while (count < arrivals_.size()) {
    const std::optional<Arrival> arrival = finish_fetch(prefetch_lane_);
    if (!arrival) break;
    arrivals_[count++] = *arrival;
  }
  const auto arrived = std::span(arrivals_).first(count);
  if (!arrived.empty()) host_.install_prefetched(arrived);
  for (const Arrival& arrival : arrived) table_[arrival.page].unlock(PageState::clean);
}

}  // namespace farseal::dilos
