#pragma once

#include <array>
#include <bit>

#include "base/counter.h"

namespace farseal::run {

// Four buckets to each power of two.
struct LatencyHistogram {
  static constexpr size_t bucket_count = 4 * 62;

  static u64 upper_bound_ns(size_t bucket) { return (5 + bucket % 4) << bucket / 4; }

  void add(u64 ns) {
    const size_t shift = std::bit_width(ns | 4) - 3;
    buckets[4 * shift + (ns >> shift) % 4].add();
  }

  std::array<Counter, bucket_count> buckets;
};

}  // namespace farseal::run
