// When a requester should send again, and when it should give up.
#pragma once

#include <algorithm>

#include "base/bytes.h"

namespace farseal::roce {

inline constexpr u64 never = ~u64{0};

// The wait follows the measured round trips as TCP's does (RFC 6298), and doubles with each retry.
class RetryTimer {
 public:
  static constexpr u64 shortest_wait_ns = 2'000'000;
  static constexpr u64 first_wait_ns = 50'000'000;
  static constexpr u64 longest_wait_ns = 500'000'000;
  // Both must pass with no progress, so that time in which nobody attended to the connection does not end it.
  static constexpr u64 patience_ns = 2'000'000'000;
  static constexpr u32 fewest_retries = 7;

  u64 due_ns() const { return due_ns_; }

  // For a request that was sent only once.
  void measure(u64 round_trip_ns) {
    if (mean_ns_ == 0) mean_ns_ = deviation_ns_ = round_trip_ns;
    const u64 error_ns = std::max(mean_ns_, round_trip_ns) - std::min(mean_ns_, round_trip_ns);
    deviation_ns_ = (3 * deviation_ns_ + error_ns) / 4;
    mean_ns_ = (7 * mean_ns_ + round_trip_ns) / 8;
    wait_ns_ = std::clamp(mean_ns_ + 4 * deviation_ns_, shortest_wait_ns, longest_wait_ns);
  }

  // Call it on progress, and on sending when nothing was outstanding.
  void restart(u64 now_ns) {
    progress_ns_ = now_ns;
    retries_ = 0;
    due_ns_ = now_ns + wait_ns_;
  }
  void postpone(u64 until_ns) { due_ns_ = until_ns; }
  void stop() { due_ns_ = never; }

  // False if it is time to give up. The longer wait stays until a round trip is measured, or on a path that
  // has become slower none ever would be.
  bool back_off(u64 now_ns) {
    wait_ns_ = std::min(2 * wait_ns_, longest_wait_ns);
    due_ns_ = now_ns + wait_ns_;
    return retries_++ < fewest_retries || now_ns < progress_ns_ + patience_ns;
  }

 private:
  u64 mean_ns_ = 0;
  u64 deviation_ns_ = 0;
  u64 wait_ns_ = first_wait_ns;
  u64 progress_ns_ = 0;
  u64 due_ns_ = never;
  u32 retries_ = 0;
};

}  // namespace farseal::roce
