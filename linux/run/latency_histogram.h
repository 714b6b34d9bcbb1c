#pragma once

#include <array>
#include <bit>

#include "base/counter.h"

namespace farseal::run {

// Four buckets to each power of two.
struct LatencyHistogram {
  static constexpr size_t bucket_count = 4 * 62;

  static u64 upper_bound_ns(size_t bucket) { return (5 + bucket % 4) << bucket / 4; }

  void add(size_t lane, u64 ns) {
    const size_t shift = std::bit_width(ns | 4) - 3;
    lanes[lane][4 * shift + (ns >> shift) % 4].add();
  }
  u64 count(size_t bucket) const {
    u64 sum = 0;
    for (const auto& buckets : lanes) sum += buckets[bucket].get();
    return sum;
  }

  alignas(cache_line_bytes) std::array<std::array<Counter, bucket_count>, max_lanes> lanes;
};

}  // namespace farseal::run
