// Logs failed requests, of which a lost node causes thousands a second.
#pragma once

#include <mutex>

#include "base/posix/clock.h"
#include "base/posix/log.h"

namespace farseal::disk {

// Up to ten lines at once, and then one a second.
class ErrorLog {
 public:
  template <typename... Parts>
  void add(const Parts&... parts) {
    if (const std::optional<u64> skipped = take_turn())
      posix::log(parts..., *skipped != 0 ? Text(" (", *skipped, " more errors were not logged)") : Text());
  }

 private:
  static constexpr u64 line_ns = 1'000'000'000;
  static constexpr u64 burst = 10;

  std::optional<u64> take_turn() {
    const std::lock_guard locked(mutex_);
    const u64 now_ns = posix::monotonic_ns();
    if (paid_until_ns_ >= now_ns + burst * line_ns) {
      ++skipped_;
      return std::nullopt;
    }
    paid_until_ns_ = std::max(paid_until_ns_, now_ns) + line_ns;
    return std::exchange(skipped_, 0);
  }

  std::mutex mutex_;
  u64 paid_until_ns_ = 0;
  u64 skipped_ = 0;
};

}  // namespace farseal::disk
