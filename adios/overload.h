// Tells a burst, which a queue is for, from an overload, under which a queue only adds delay.
#pragma once

#include <optional>

#include "base/platform.h"

namespace farseal::adios {

class Overload {
 public:
  static constexpr u64 long_queue = 256;
  static constexpr u64 short_queue = 16;

  Overload(Platform& platform, u64 shed_after_ns) : platform_(platform), shed_after_ns_(shed_after_ns) {}

  // How many requests to drop. Once the queue has stayed long for `shed_after_ns`, it is held at that length
  // until the server has nearly emptied it by itself. A `shed_after_ns` of 0 never sheds.
  u64 excess(u64 backlog) {
    if (backlog <= short_queue) shedding_ = false;
    if (backlog <= long_queue || shed_after_ns_ == 0) {
      long_since_ns_.reset();
      return 0;
    }
    if (!shedding_) {
      const u64 now = platform_.now_ns();
      if (!long_since_ns_) long_since_ns_ = now;
      shedding_ = now - *long_since_ns_ > shed_after_ns_;
    }
    return shedding_ ? backlog - long_queue : 0;
  }

 private:
  Platform& platform_;
  u64 shed_after_ns_;
  std::optional<u64> long_since_ns_;
  bool shedding_ = false;
};

}  // namespace farseal::adios
