#pragma once

#include "base/bytes.h"

namespace farseal::apps {

enum class Metric : u8 {
  l2,      // squared Euclidean distance
  ip,      // inner product: the greater, the nearer
  cosine,  // the inner product of vectors that are scaled to length 1. A vector of zeros stays as it is
};

}  // namespace farseal::apps
