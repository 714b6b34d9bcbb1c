// Ways for a thread to sleep. All need the kernel lock, and give it up meanwhile.
#pragma once

#include "unikernel/machine/clock.h"
#include "unikernel/process/thread.h"

namespace farseal::kernel {

enum class Sleep : u8 { until_signal, through_signals };

// Returns 0 after a wake(), or else -ETIMEDOUT or -EINTR. A caller looks again at what it waits for.
i64 sleep_until(u64 deadline, Sleep kind = Sleep::until_signal);

// Passes the result on. If it is -EINTR, the call starts again after a handler that asks for that.
i64 restartable(i64 result);

class WaitQueue {
 public:
  i64 wait(Sleep kind);
  void wake_first();
  void wake_all();
  bool empty() const { return waiters_.empty(); }

 private:
  struct Waiter {
    Thread& thread;
    Link<Waiter> link;
  };

  List<Waiter> waiters_;
};

// For a step that must stay whole although it may wait for a page.
class Turnstile {
 public:
  void enter();
  void leave();

 private:
  bool is_taken_ = false;
  WaitQueue queue_;
};

class [[nodiscard]] Turn {
 public:
  explicit Turn(Turnstile& turnstile) : turnstile_(turnstile) { turnstile_.enter(); }
  ~Turn() { turnstile_.leave(); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  Turnstile& turnstile_;
};

}  // namespace farseal::kernel
