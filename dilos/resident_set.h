// The hard cap on local memory, and the bookkeeping between the fault path and the eviction policy.
#pragma once

#include <optional>

#include "dilos/counters.h"
#include "dilos/page_clock.h"

namespace farseal::dilos {

// A page holds one of a limited number of cells from before it has a frame until after it has lost it.
//
// Each lane has a few free cells to itself, and a log of the pages that it has given them to. So only one
// take() in several needs the shared lock, under which the policy reads the log.
class ResidentSet {
 public:
  ResidentSet(Platform& platform, u32 capacity, size_t lanes, MakePolicy& make_policy, Counters& counters);

  u32 capacity() const { return capacity_.load(std::memory_order_relaxed); }
  // Not counting those that lanes hold.
  u32 free_cells() const { return free_count_.load(std::memory_order_relaxed); }
  const PageClock& clock() const { return clock_; }

  void grow_to(u32 capacity);
  // Gives up at most `most` of free_cells(). False if that came to none.
  bool shrink_towards(u32 capacity, u64 most);

  std::optional<CellNumber> take(size_t lane, PageNumber page, const Admission& admission);
  // Takes one of free_cells(), for a page that comes with no fault.
  std::optional<CellNumber> take_shared(PageNumber page);
  void rename(CellNumber cell, PageNumber page);
  // Takes back the free cells that lanes hold.
  void gather();

  // Has the policy choose. It may call page_in() meanwhile.
  void choose(size_t wanted, Candidates& candidates);
  PageNumber page_in(CellNumber cell) { return cells_[cell]; }
  // For cells that were chosen: the page stays after all, or has left.
  void keep(CellNumber cell, u8 note);
  void free_chosen(std::span<const CellNumber> cells);
  // For cells that were not.
  void free_unchosen(std::span<const CellNumber> cells);

 private:
  static constexpr size_t most_cells_per_lane = 16;

  struct Taken {
    CellNumber cell;
    Admission admission;
  };

  // Its lock is taken after the shared one. Only a visit from the policy contends for it.
  struct alignas(cache_line_bytes) Lane {
    SpinLock lock;
    u8 logged = 0;  // the entries before this have been read
    u8 taken = 0;   // the entries from here to `count` are free cells
    u8 count = 0;
    std::array<Taken, most_cells_per_lane> entries{};
  };

  std::optional<CellNumber> take_from(Lane& lane, PageNumber page, const Admission& admission);
  void set_capacity(u32 capacity);
  void read_log(Lane& lane);
  void read_logs();
  CellNumber pop_free();
  void push_free(CellNumber cell);
  void free(std::span<const CellNumber> cells);

  Counters& counters_;
  std::atomic<u32> capacity_;
  size_t lane_count_;
  SparseArray<u64, 32> cells_;  // each holds its page, or the next free cell
  std::array<Lane, max_lanes> lanes_;

  alignas(cache_line_bytes) SpinLock lock_;  // guards the rest
  EvictionPolicy& policy_;
  size_t cells_per_lane_ = 1;
  CellNumber highest_used_ = 0;
  // Two lists of free cells. Those above a cap that has shrunk are taken last, so that they fall out of use.
  CellNumber highest_wanted_;
  std::array<CellNumber, 2> first_free_{};
  alignas(cache_line_bytes) std::atomic<u32> free_count_;
  PageClock clock_;
};

}  // namespace farseal::dilos
