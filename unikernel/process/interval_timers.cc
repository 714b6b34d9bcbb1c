#include "unikernel/process/interval_timers.h"

#include <sys/time.h>

#include <climits>

#include "unikernel/process/signals.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

class RealTimer final : public Timer {
  void expire(u64 /*count*/) override { send_signal(nullptr, signal_info(SIGALRM, SI_KERNEL)); }
};

// The kernel does not tell user time from system time, so the two differ only in their signals.
struct CpuTimer {
  int signal;
  u64 deadline = never;  // in the process's CPU time
  u64 interval = 0;
};

constinit RealTimer real_timer;
constinit std::array<CpuTimer, 2> cpu_timers{{{SIGVTALRM}, {SIGPROF}}};
constinit List<PosixTimer, &PosixTimer::in_process> posix_timers;
int next_id;

Schedule remaining(u64 deadline, u64 interval, u64 now) {
  return {deadline == never ? 0 : std::max(elapsed(now, deadline), ns_per_microsecond), interval};
}

}  // namespace

Schedule schedule_of(const Timer& timer) {
  return remaining(timer.deadline(), timer.interval(), monotonic_ns());
}

Schedule interval_timer(int which) {
  if (which == ITIMER_REAL) return schedule_of(real_timer);
  const CpuTimer& timer = cpu_timers[which - ITIMER_VIRTUAL];
  return remaining(timer.deadline, timer.interval, process_cpu_time_ns());
}

void set_interval_timer(int which, Schedule schedule) {
  const u64 now = which == ITIMER_REAL ? monotonic_ns() : process_cpu_time_ns();
  const u64 deadline = schedule.first != 0 ? now + schedule.first : never;
  if (which == ITIMER_REAL) return real_timer.set(deadline, schedule.interval);
  cpu_timers[which - ITIMER_VIRTUAL].deadline = deadline;
  cpu_timers[which - ITIMER_VIRTUAL].interval = schedule.interval;
}

void charge_cpu_timers() {
  for (PosixTimer& timer : posix_timers) timer.charge();
  for (CpuTimer& timer : cpu_timers) {
    if (timer.deadline == never || timer.deadline > process_cpu_time_ns()) continue;
    timer.deadline = timer.interval != 0 ? timer.deadline + timer.interval : never;
    send_signal(nullptr, signal_info(timer.signal, SI_KERNEL));
  }
}

Schedule PosixTimer::schedule() const {
  return cpu_clock ? remaining(cpu_deadline_, cpu_interval_, cpu_clock->read().value_or(0))
                   : schedule_of(*this);
}

void PosixTimer::set_on_cpu_clock(Schedule wanted, bool absolute) {
  const u64 origin = absolute || !cpu_clock ? 0 : cpu_clock->read().value_or(0);
  cpu_deadline_ = wanted.first != 0 ? origin + wanted.first : never;
  cpu_interval_ = wanted.interval;
  charge();
}

void PosixTimer::charge() {
  const u64 now = cpu_clock && cpu_deadline_ != never ? cpu_clock->read().value_or(0) : 0;
  if (now < cpu_deadline_) return;
  const u64 count = cpu_interval_ != 0 ? (now - cpu_deadline_) / cpu_interval_ + 1 : 1;
  cpu_deadline_ = cpu_interval_ != 0 ? cpu_deadline_ + count * cpu_interval_ : never;
  expire(count);
}

void PosixTimer::expire(u64 count) {
  Thread* thread = thread_id_ != 0 ? find_thread(thread_id_) : nullptr;
  if (signal_ == 0 || (thread_id_ != 0 && thread == nullptr)) return;
  if (siginfo_t* waiting = find_timer_signal(thread, id)) {
    waiting->si_overrun = static_cast<int>(std::min<u64>(waiting->si_overrun + count, INT_MAX));
    return;
  }
  siginfo_t info = signal_info(signal_, SI_TIMER);
  info.si_timerid = id;
  info.si_overrun = static_cast<int>(std::min<u64>(count - 1, INT_MAX));
  info.si_value = value_;
  send_signal(thread, info);
}

PosixTimer* create_posix_timer(int clock, int signal, std::optional<sigval> value, u32 thread_id) {
  if (next_id == INT_MAX) return nullptr;
  auto* timer = new PosixTimer(next_id, clock, signal, value.value_or(sigval{next_id}), thread_id);
  ++next_id;
  if (timer != nullptr) posix_timers.push_back(*timer);
  return timer;
}

PosixTimer* find_posix_timer(int id) {
  return posix_timers.find([=](const PosixTimer& timer) { return timer.id == id; });
}

void delete_posix_timer(PosixTimer& timer) {
  timer.set(never);
  posix_timers.remove(timer);
  delete &timer;
}

void delete_posix_timers() {
  for (PosixTimer& timer : posix_timers) delete_posix_timer(timer);
}

void note_timer_signal_taken(const siginfo_t& info) {
  if (PosixTimer* timer = find_posix_timer(info.si_timerid)) timer->overruns = info.si_overrun;
}

}  // namespace farseal::kernel
