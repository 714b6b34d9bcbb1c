#pragma once

#include <algorithm>

#include "base/bytes.h"

namespace farseal {

// Says when to try something that pays only if it works. Each failure doubles the number of turns that are
// skipped before the next try.
class BackOff {
 public:
  static constexpr u32 most_skipped = 63;

  bool is_worth_a_try() {
    if (to_skip_ == 0) return true;
    --to_skip_;
    return false;
  }

  void report(bool has_worked) {
    skipped_ = has_worked ? skipped_ / 4 : std::min(2 * skipped_ + 1, most_skipped);
    to_skip_ = has_worked ? 0 : skipped_;
  }

 private:
  u32 skipped_ = 0;
  u32 to_skip_ = 0;
};

}  // namespace farseal
