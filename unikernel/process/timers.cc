#include "unikernel/process/timers.h"

#include <atomic>

namespace farseal::kernel {
namespace {

constinit List<Timer> timers;  // the earliest first
constinit std::atomic<u64> earliest{never};

}  // namespace

void Timer::set(u64 deadline, u64 interval) {
  timers.remove(*this);
  deadline_ = deadline;
  interval_ = interval;
  if (deadline != never) {
    Timer* before = timers.empty() || deadline < timers.front()->deadline_ ? nullptr : timers.back();
    while (before != nullptr && before->deadline_ > deadline) before = before->link.previous;
    timers.insert_after(before, *this);
    if (deadline < alarm_deadline()) set_alarm(deadline);
  }
  earliest.store(timers.empty() ? never : timers.front()->deadline_, std::memory_order_relaxed);
}

u64 next_timer_ns() { return earliest.load(std::memory_order_relaxed); }

void expire_timers() {
  for (const u64 now = monotonic_ns(); next_timer_ns() <= now;) {
    Timer& timer = *timers.front();
    const u64 interval = timer.interval_;
    const u64 count = interval != 0 ? (now - timer.deadline_) / interval + 1 : 1;
    timer.set(interval != 0 ? timer.deadline_ + count * interval : never, interval);
    timer.expire(count);
  }
}

}  // namespace farseal::kernel
