#include "unikernel/process/waiting.h"

#include <cerrno>

#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/timers.h"

namespace farseal::kernel {
namespace {

class Alarm final : public Timer {
 public:
  explicit Alarm(Thread& thread) : thread_(thread) {}

 private:
  void expire(u64 /*count*/) override { wake(thread_); }

  Thread& thread_;
};

}  // namespace

i64 sleep_until(u64 deadline, Sleep kind) {
  const bool interruptible = kind == Sleep::until_signal;
  if (interruptible && is_interrupted()) return -EINTR;
  if (deadline != never && deadline <= monotonic_ns()) return -ETIMEDOUT;
  Alarm alarm(current_thread());
  alarm.set(deadline);
  sleep_as(interruptible ? Thread::State::asleep : Thread::State::asleep_through_signals);
  const bool rang = deadline != never && alarm.deadline() == never;
  alarm.set(never);
  return rang ? -ETIMEDOUT : 0;
}

i64 restartable(i64 result) {
  current_thread().may_restart = result == -EINTR;
  return result;
}

i64 WaitQueue::wait(Sleep kind) {
  Waiter waiter{current_thread(), {}};
  waiters_.push_back(waiter);
  const i64 result = sleep_until(never, kind);
  waiters_.remove(waiter);
  return result;
}

void WaitQueue::wake_first() {
  if (Waiter* waiter = waiters_.pop_front()) wake(waiter->thread);
}

void WaitQueue::wake_all() {
  while (!empty()) wake_first();
}

// The turn is handed over, so that nobody can overtake the queue.
void Turnstile::enter() {
  if (std::exchange(is_taken_, true)) queue_.wait(Sleep::through_signals);
}

void Turnstile::leave() {
  is_taken_ = !queue_.empty();
  queue_.wake_first();
}

}  // namespace farseal::kernel
