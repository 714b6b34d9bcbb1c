#pragma once

#include <algorithm>

#include "base/bytes.h"

namespace farseal {

// Says whether to spin for something or to sleep, by what spinning has lately gained and lost. It counts time
// and not spins, because one spin that loses the core on a busy host can cost more than a hundred gain.
class SpinAccount {
 public:
  explicit constexpr SpinAccount(u64 longest_spin_ns) : longest_spin_ns_(longest_spin_ns) {}

  // Starts a spin, unless that has not been paying.
  bool start(u64 now_ns) {
    started_ns_ = now_ns >= rests_until_ns_ ? now_ns : 0;
    return is_spinning();
  }
  bool is_spinning() const { return started_ns_ != 0; }
  bool has_run_out(u64 now_ns) const { return now_ns - started_ns_ >= longest_spin_ns_; }

  // A spin that ends before it has run out has saved a sleep.
  void end(u64 now_ns) {
    const u64 lost_ns = has_run_out(now_ns) ? now_ns - started_ns_ : 0;
    started_ns_ = 0;
    if (lost_ns > saved_ns_)
      rests_until_ns_ = now_ns + std::min(rest_per_loss * (lost_ns - saved_ns_), longest_rest_ns);
    saved_ns_ = lost_ns == 0 ? std::min(saved_ns_ + sleep_ns, most_saved_ns)
                             : saved_ns_ - std::min(saved_ns_, lost_ns);
  }

 private:
  static constexpr u64 sleep_ns = 15'000;  // about what a sleep and a wake-up cost
  static constexpr u64 most_saved_ns = 1'000'000;
  static constexpr u64 rest_per_loss = 32;
  static constexpr u64 longest_rest_ns = 100'000'000;

  u64 longest_spin_ns_;
  u64 started_ns_ = 0;
  u64 saved_ns_ = 0;
  u64 rests_until_ns_ = 0;
};

}  // namespace farseal
