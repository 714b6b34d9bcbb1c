#include "dilos/resident_set.h"

namespace farseal::dilos {

ResidentSet::ResidentSet(Platform& platform, u32 capacity, Counters& counters)
    : cells_(platform), counters_(counters), capacity_(capacity) {}

std::optional<u32> ResidentSet::take(PageNumber page, u8 spare_laps) {
  const Locked locked(lock_);
  if (free_cells() == 0) return std::nullopt;
  const u32 index = first_free_ != 0 ? first_free_ : ++highest_used_;
  Cell& cell = cells_[index];
  first_free_ = static_cast<u32>(cell.page_or_next_free);
  cell = {.page_or_next_free = page, .spare_laps = spare_laps, .used = true};
  set_used(used_.load(std::memory_order_relaxed) + 1);
  return index;
}

void ResidentSet::rename(u32 cell, PageNumber page) {
  const Locked locked(lock_);
  cells_[cell].page_or_next_free = page;
}

void ResidentSet::give_back(u32 cell) {
  const Locked locked(lock_);
  cells_[cell] = {.page_or_next_free = first_free_, .spare_laps = 0, .used = false};
  first_free_ = cell;
  set_used(used_.load(std::memory_order_relaxed) - 1);
}

void ResidentSet::set_used(u32 used) {
  used_.store(used, std::memory_order_relaxed);
  const u64 bytes = u64{used} * page_bytes;
  counters_.local_bytes.set(bytes);
  if (bytes > counters_.peak_local_bytes.get()) counters_.peak_local_bytes.set(bytes);
}

}  // namespace farseal::dilos
