#pragma once

#include <array>
#include <atomic>

#include "base/bytes.h"

namespace farseal {

class Counter {
 public:
  u64 get() const { return value_.load(std::memory_order_acquire); }
  void set(u64 value) { value_.store(value, std::memory_order_relaxed); }
  void add(u64 amount = 1) { value_.fetch_add(amount, std::memory_order_release); }
  void subtract(u64 amount) { value_.fetch_sub(amount, std::memory_order_relaxed); }

 private:
  std::atomic<u64> value_{0};
};

// A lane is what one core uses to fault, so that cores do not write to the same cache lines. With the pager's
// other queues, this many fill a session's 32 channels to a memory node.
inline constexpr size_t max_lanes = 20;

// A counter with a cache line for each lane. Reading it is slow.
class LaneCounter {
 public:
  Counter& on(size_t lane) { return shares_[lane % max_lanes]; }
  u64 get() const {
    u64 sum = 0;
    for (const Counter& share : shares_) sum += share.get();
    return sum;
  }

 private:
  struct alignas(cache_line_bytes) Share : Counter {};
  std::array<Share, max_lanes> shares_;
};

// An amount that lanes add to, and that is taken from in batches. A reading that races with both may be too
// low, but is never too high.
class LaneGauge {
 public:
  Counter& on(size_t lane) { return added_.on(lane); }
  void subtract(u64 amount) { taken_.add(amount); }
  u64 get() const {
    const u64 added = added_.get();
    const u64 taken = taken_.get();
    return added > taken ? added - taken : 0;
  }

 private:
  LaneCounter added_;
  alignas(cache_line_bytes) Counter taken_;
};

}  // namespace farseal
