// Measures how long a device has been silent while somebody was polling it.
#pragma once

#include <algorithm>

#include "base/platform.h"

namespace farseal {

class Patience {
 public:
  Patience(Platform& platform, u64 limit_ns) : platform_(platform), limit_ns_(limit_ns) {}

  void renew() { empty_polls_ = silent_ns_ = 0; }

  // Call after each poll that found nothing.
  bool exhausted() {
    if (++empty_polls_ % polls_per_reading != 0) return false;
    const u64 now = platform_.now_ns();
    if (empty_polls_ > polls_per_reading) silent_ns_ += std::min(now - last_reading_ns_, longest_gap_ns);
    last_reading_ns_ = now;
    return silent_ns_ > limit_ns_;
  }

  u64 limit_ms() const { return limit_ns_ / 1'000'000; }

 private:
  static constexpr u64 polls_per_reading = 64;
  // A longer gap means that the poller itself was stopped (Ctrl-Z, a debugger), perhaps with the device.
  static constexpr u64 longest_gap_ns = 100'000'000;

  Platform& platform_;
  u64 limit_ns_;
  u64 empty_polls_ = 0;
  u64 silent_ns_ = 0;
  u64 last_reading_ns_ = 0;
};

}  // namespace farseal
