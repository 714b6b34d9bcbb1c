// Tells when every madvise() that was in progress at some moment has ended. Linux reports the start of such a
// call and not its end, but the call never sleeps interruptibly, nor does its thread run the program's code.
#pragma once

#include <vector>

#include "linux/fault_messages.h"

namespace farseal::linux_host {

class GracePeriod {
 public:
  // The period that starts next. Something noted now is settled once has_ended() is true of it.
  u64 next() const { return started_ + 1; }
  bool has_ended(u64 period) const { return period <= ended_; }
  // Starts a period or looks again at its threads. Those with a fault in `faults` are past their calls.
  void advance(const std::pmr::deque<FaultMessages::Fault>& faults);

 private:
  struct Thread {
    pid_t id;
    std::optional<u64> user_ticks;  // at the first look
  };

  bool list_threads();
  static bool has_moved_on(Thread& thread);

  u64 started_ = 0;
  u64 ended_ = 0;
  OwnHeap heap_;
  std::pmr::vector<Thread> awaited_{heap_.get()};
};

}  // namespace farseal::linux_host
