// Things to do at a time, in monotonic_ns(). All of this needs the kernel lock, but next_timer_ns().
#pragma once

#include "unikernel/machine/clock.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  // Replaces the last setting. `never` disarms it.
  void set(u64 deadline, u64 interval = 0);
  u64 deadline() const { return deadline_; }
  u64 interval() const { return interval_; }

  Link<Timer> link;

 protected:
  // The owner disarms it first.
  ~Timer() = default;
  // `count` is more than 1 if whole intervals have been missed.
  virtual void expire(u64 count) = 0;

 private:
  friend void expire_timers();

  u64 deadline_ = never;
  u64 interval_ = 0;
};

u64 next_timer_ns();
void expire_timers();

}  // namespace farseal::kernel
