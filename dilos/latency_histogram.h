// Counts waits by their length, with four buckets to each power of two. Plain data, as the counters are.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "base/counter.h"

namespace farseal::dilos {

class LatencyHistogram {
 public:
  // The last bucket ends after nine minutes, and takes every longer wait too.
  static constexpr size_t bucket_count = 4 * 37;

  static u64 upper_bound_ns(size_t bucket) { return (5 + bucket % 4) << bucket / 4; }

  // Any thread may call with any lane, but threads that keep to their own share no cache line.
  void add(size_t lane_number, u64 ns) {
    const size_t shift = std::bit_width(ns | 4) - 3;
    Lane& lane = lanes_[lane_number % max_lanes];
    lane.buckets[std::min<size_t>(4 * shift + (ns >> shift) % 4, bucket_count - 1)].add();
    lane.sum_ns.add(ns);
  }

  u64 count(size_t bucket) const {
    u64 sum = 0;
    for (const Lane& lane : lanes_) sum += lane.buckets[bucket].get();
    return sum;
  }
  u64 sum_ns() const {
    u64 sum = 0;
    for (const Lane& lane : lanes_) sum += lane.sum_ns.get();
    return sum;
  }

 private:
  struct alignas(cache_line_bytes) Lane {
    Counter sum_ns;
    std::array<Counter, bucket_count> buckets;
  };

  std::array<Lane, max_lanes> lanes_;
};

}  // namespace farseal::dilos
