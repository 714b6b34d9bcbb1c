// The hard cap on local memory, and the clock that chooses what leaves it.
#pragma once

#include <optional>

#include "dilos/counters.h"
#include "dilos/side_table.h"

namespace farseal::dilos {

// A page holds one of a fixed number of cells from before it has a frame until after it has lost it.
class ResidentSet {
 public:
  ResidentSet(Platform& platform, u32 capacity, Counters& counters);

  u32 capacity() const { return capacity_; }
  u32 free_cells() const { return capacity_ - used_.load(std::memory_order_relaxed); }

  // The clock's hand passes the page `spare_laps` times before it considers it.
  std::optional<u32> take(PageNumber page, u8 spare_laps);
  void rename(u32 cell, PageNumber page);
  void give_back(u32 cell);

  // Shows look() the pages in the next cells, leaving the hand where it is.
  template <typename Look>
  void preview(size_t count, Look look) {
    const Locked locked(lock_);
    for (u64 index = u64{hand_} + 1; index <= std::min<u64>(hand_ + count, highest_used_); ++index) {
      if (const Cell cell = cells_[index]; cell.used) look(PageNumber{cell.page_or_next_free});
    }
  }

  // Moves the hand on, offering pages to evict(), until that has accepted `wanted` or none is left to offer.
  // A second hand shows them to age() half a lap earlier. With one hand, a lap in which every page is new
  // would clear every accessed bit at once, and then take busy pages with idle ones.
  template <typename Age, typename Evict>
  void sweep(size_t wanted, Age age, Evict evict) {
    const Locked locked(lock_);
    // A page can need a lap for its spare, one for its accessed bit, and one to be taken.
    for (u64 steps = 3 * u64{highest_used_}; steps > 0 && wanted > 0; --steps) {
      hand_ = hand_ % highest_used_ + 1;
      const Cell& ahead = cells_[(u64{hand_} + highest_used_ / 2 - 1) % highest_used_ + 1];
      if (ahead.used) age(PageNumber{ahead.page_or_next_free});
      Cell& cell = cells_[hand_];
      if (!cell.used) continue;
      if (cell.spare_laps > 0) {
        --cell.spare_laps;
      } else if (evict(PageNumber{cell.page_or_next_free})) {
        --wanted;
      }
    }
  }

 private:
  struct Cell {
    u64 page_or_next_free : 55;
    u64 spare_laps : 8;
    u64 used : 1;
  };

  void set_used(u32 used);

  SpinLock lock_;
  SparseArray<Cell, 32> cells_;  // numbered from 1
  Counters& counters_;
  u32 capacity_;
  u32 highest_used_ = 0;
  u32 first_free_ = 0;
  u32 hand_ = 0;
  std::atomic<u32> used_{0};
};

}  // namespace farseal::dilos
