#pragma once

#include "base/counter.h"

namespace farseal::fabric {

// What a cluster tells the pager of the extents that it holds ready.
struct SpareRoom {
  Counter extents;
  // False on other links.
  std::atomic<bool> is_kept_up{false};
};

}  // namespace farseal::fabric
