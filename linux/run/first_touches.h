// Notices a thread that first touches memory at a constant stride, as for sparse data. Filling its
// neighbouring pages would take local memory and tables for nothing.
//
// A page that was filled ahead never faults, which hides the stride. So now and then two faults are filled
// alone.
#pragma once

#include <utility>

#include "dilos/host.h"

namespace farseal::run {

class FirstTouches {
 public:
  // Notes a fault on an empty page, and says whether to fill that page only.
  bool fills_alone(dilos::PageNumber page, bool has_used_neighbour) {
    const u64 stride = page - std::exchange(last_page_, page);
    const bool is_strided =
        std::exchange(last_stride_, stride) == stride && alone_ >= 2 && !has_used_neighbour;
    const bool is_alone = is_strided || ++touches_ % touches_per_trial >= touches_per_trial - 2;
    alone_ = is_alone ? alone_ + 1 : 0;
    return is_alone;
  }

 private:
  static constexpr u64 touches_per_trial = 32;

  dilos::PageNumber last_page_ = 0;
  u64 last_stride_ = 0;
  u64 touches_ = 0;
  u64 alone_ = 0;  // faults in a row
};

}  // namespace farseal::run
