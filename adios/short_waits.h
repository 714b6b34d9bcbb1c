// Guesses whether a page will arrive sooner than a switch to another unithread and back would take.
//
// Both are counted in polls of the pager, which need no clock and slow down with the CPU, as under emulation.
// Each wrong guess doubles the number of faults that yield before the next one, so a long link loses little.
#pragma once

#include "base/back_off.h"

namespace farseal::adios {

class ShortWaits {
 public:
  static constexpr u64 polls_per_switch = 8;
  // So that a long request whose pages all come at once still lets others run.
  static constexpr u32 most_tries_in_a_run = 8;

  // When a unithread is given the core.
  void start_run() { tries_in_run_ = 0; }

  // Once for each fault. If it is true, poll that often and report the outcome.
  bool is_worth_a_try() {
    return back_off_.is_worth_a_try() && ++tries_in_run_ % (most_tries_in_a_run + 1) != 0;
  }
  void report(bool arrived) { back_off_.report(arrived); }

 private:
  BackOff back_off_;
  u32 tries_in_run_ = 0;
};

}  // namespace farseal::adios
