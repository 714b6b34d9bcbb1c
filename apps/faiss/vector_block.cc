#include "apps/faiss/vector_block.h"

#include <algorithm>
#include <cstring>

namespace farseal::apps {
namespace {

using Lanes = std::array<float, VectorBlock::capacity>;

// Written with vector types because GCC, left to itself, vectorizes across components and runs far slower.
[[gnu::always_inline]] inline Lanes sum_squares(std::span<const Lanes> by_component, const float* point) {
  using Half [[gnu::vector_size(sizeof(Lanes) / 2)]] = float;
  constexpr size_t half = VectorBlock::capacity / 2;
  Half low_sums{};
  Half high_sums{};
  for (const Lanes& lanes : by_component) {
    Half low;
    Half high;
    std::memcpy(&low, lanes.data(), sizeof(low));
    std::memcpy(&high, &lanes[half], sizeof(high));
    low -= *point;
    high -= *point++;
    low_sums += low * low;
    high_sums += high * high;
  }
  Lanes sums;
  std::memcpy(sums.data(), &low_sums, sizeof(low_sums));
  std::memcpy(&sums[half], &high_sums, sizeof(high_sums));
  return sums;
}

[[gnu::target("avx2")]] Lanes sum_squares_avx2(std::span<const Lanes> by_component, const float* point) {
  return sum_squares(by_component, point);
}

}  // namespace

VectorBlock::VectorBlock(std::span<const float> vectors, size_t dimension)
    : size_(std::min(capacity, vectors.size() / dimension)), by_component_(dimension) {
  for (size_t lane = 0; lane < size_; ++lane) {
    for (size_t at = 0; at < dimension; ++at) by_component_[at][lane] = vectors[lane * dimension + at];
  }
}

VectorBlock::Distances VectorBlock::squared_distances(const float* point) const {
  return __builtin_cpu_supports("avx2") ? sum_squares_avx2(by_component_, point)
                                        : sum_squares(by_component_, point);
}

}  // namespace farseal::apps
