// Distances from one point to several vectors at once, for loading and for brute force. Debian's FAISS
// has only a scalar loop for that, or BLAS, whose kernels round differently from one CPU to the next.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "apps/faiss/metric.h"

namespace farseal::apps {

class VectorBlock {
 public:
  static constexpr size_t capacity = 16;
  using Distances = std::array<float, capacity>;

  // Copies the first `capacity` vectors, or all if there are fewer.
  VectorBlock(std::span<const float> vectors, size_t dimension);

  size_t size() const { return size_; }
  // The first size() are meaningful. Each sum has a SIMD lane to itself, so its bits are the same at
  // every register width. Inner products are negated, so that less is nearer in every metric.
  Distances distances(Metric metric, const float* point) const;

 private:
  size_t size_;
  std::vector<std::array<float, capacity>> by_component_;
};

}  // namespace farseal::apps
