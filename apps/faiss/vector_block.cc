#include "apps/faiss/vector_block.h"

#include <algorithm>
#include <cstring>

namespace farseal::apps {
namespace {

using Lanes = std::array<float, VectorBlock::capacity>;

// Written with vector types because GCC, left to itself, vectorizes across components and runs far slower.
template <bool IsL2>
[[gnu::always_inline]] inline Lanes sum(std::span<const Lanes> by_component, const float* point) {
  using Half [[gnu::vector_size(sizeof(Lanes) / 2)]] = float;
  constexpr size_t half = VectorBlock::capacity / 2;
  Half low_sums{};
  Half high_sums{};
  for (const Lanes& lanes : by_component) {
    Half low;
    Half high;
    std::memcpy(&low, lanes.data(), sizeof(low));
    std::memcpy(&high, &lanes[half], sizeof(high));
    const float component = *point++;
    if constexpr (IsL2) {
      low -= component;
      high -= component;
      low_sums += low * low;
      high_sums += high * high;
    } else {
      low_sums -= low * component;
      high_sums -= high * component;
    }
  }
  Lanes sums;
  std::memcpy(sums.data(), &low_sums, sizeof(low_sums));
  std::memcpy(&sums[half], &high_sums, sizeof(high_sums));
  return sums;
}

[[gnu::target("avx2")]] Lanes sum_avx2(bool is_l2, std::span<const Lanes> by_component, const float* point) {
  return is_l2 ? sum<true>(by_component, point) : sum<false>(by_component, point);
}

}  // namespace

VectorBlock::VectorBlock(std::span<const float> vectors, size_t dimension)
    : size_(std::min(capacity, vectors.size() / dimension)), by_component_(dimension) {
  for (size_t lane = 0; lane < size_; ++lane) {
    for (size_t at = 0; at < dimension; ++at) by_component_[at][lane] = vectors[lane * dimension + at];
  }
}

VectorBlock::Distances VectorBlock::distances(Metric metric, const float* point) const {
  const bool is_l2 = metric == Metric::l2;
  if (__builtin_cpu_supports("avx2")) return sum_avx2(is_l2, by_component_, point);
  return is_l2 ? sum<true>(by_component_, point) : sum<false>(by_component_, point);
}

}  // namespace farseal::apps
