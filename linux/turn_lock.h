// A lock that serves threads in the order of their coming, so that a busy holder starves nobody.
#pragma once

#include <atomic>

#include "base/posix/threads.h"

namespace farseal::linux_host {

class TurnLock {
 public:
  void lock() {
    const u32 ticket = next_++;
    for (u32 now = serving_; now != ticket; now = serving_) posix::futex_wait(serving_, now);
  }
  void unlock() {
    if (++serving_ != next_) posix::futex_wake(serving_);
  }

 private:
  std::atomic<u32> next_{0};
  std::atomic<u32> serving_{0};
};

}  // namespace farseal::linux_host
