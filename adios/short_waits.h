// Guesses whether a page will arrive sooner than a switch to another unithread and back would take.
//
// Both are counted in polls of the pager, which need no clock and slow down with the CPU, as under emulation.
// Each wrong guess doubles the number of faults that yield before the next one, so a long link loses little.
#pragma once

#include <algorithm>

#include "base/bytes.h"

namespace farseal::adios {

class ShortWaits {
 public:
  static constexpr u64 polls_per_switch = 8;
  static constexpr u32 most_faults_between_tries = 63;
  // So that a long request whose pages all come at once still lets others run.
  static constexpr u32 most_tries_in_a_run = 8;

  // When a unithread is given the core.
  void start_run() { tries_in_run_ = 0; }

  // Once for each fault. If it is true, poll that often and report the outcome.
  bool is_worth_a_try() {
    if (faults_to_skip_ == 0) return ++tries_in_run_ % (most_tries_in_a_run + 1) != 0;
    --faults_to_skip_;
    return false;
  }

  void report(bool arrived) {
    back_off_ = arrived ? back_off_ / 4 : std::min(2 * back_off_ + 1, most_faults_between_tries);
    faults_to_skip_ = arrived ? 0 : back_off_;
  }

 private:
  u32 back_off_ = 0;
  u32 faults_to_skip_ = 0;
  u32 tries_in_run_ = 0;
};

}  // namespace farseal::adios
