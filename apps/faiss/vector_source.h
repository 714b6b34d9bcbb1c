// A stream of vectors, read once from start to end.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace farseal::apps {

class VectorSource {
 public:
  virtual ~VectorSource() = default;

  virtual size_t dimension() const = 0;
  // How many vectors it has in all, if that can be known before they are read.
  virtual std::optional<u64> count() const = 0;
  // Throws if it is already known to break off before `most` vectors.
  virtual void check_length(u64 /*most*/) {}
  // The next `most` vectors back to back, or fewer at the end. Every component is sound.
  virtual std::vector<float> read(size_t most) = 0;
};

}  // namespace farseal::apps
