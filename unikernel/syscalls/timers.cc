// Sleeping, and the three kinds of timer.
#include <sys/timerfd.h>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/event_files.h"
#include "unikernel/machine/cores.h"
#include "unikernel/process/interval_timers.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/threads.h"
#include "unikernel/process/waiting.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

i64 sleep(u64 address, u64 rest_address, bool absolute, int clock) {
  u64 deadline = never;
  if (const i64 error = address != 0 ? read_deadline(address, deadline, absolute, clock) : -EFAULT)
    return error;
  i64 result = 0;
  while (result != -EINTR && monotonic_ns() < deadline) result = sleep_until(deadline);
  if (result != -EINTR) return 0;
  return !absolute && offer(rest_address, as_timespec(elapsed(monotonic_ns(), deadline))) != 0 ? -EFAULT
                                                                                               : -EINTR;
}

// The raw and the coarse clocks can only be read.
i64 check_waitable(int clock) {
  if (clock == CLOCK_MONOTONIC_RAW || clock == CLOCK_MONOTONIC_COARSE || clock == CLOCK_REALTIME_COARSE)
    return -EOPNOTSUPP;
  return offset_of(clock) || CpuClock::called(clock) ? 0 : -EINVAL;
}

// CPU time passes at most as many times faster than real time as there are cores.
i64 sleep_on_cpu_clock(CpuClock clock, u64 address, u64 rest_address, bool absolute) {
  const std::optional<timespec> time = read_program<timespec>(address);
  if (!time) return -EFAULT;
  const std::optional<u64> ns = nanoseconds_in(*time);
  if (!ns || clock.thread_id == current_thread().id) return -EINVAL;
  const u64 deadline = *ns + (absolute ? 0 : clock.read().value_or(0));
  while (const u64 rest = elapsed(clock.read().value_or(0), deadline)) {
    if (sleep_until(monotonic_ns() + rest / core_count() + ns_per_millisecond) == -EINTR)
      return !absolute && offer(rest_address, as_timespec(rest)) != 0 ? -EFAULT : -EINTR;
  }
  return 0;
}

i64 sleep_on(int clock, bool absolute, u64 address, u64 rest_address) {
  if (const i64 error = clock == CLOCK_THREAD_CPUTIME_ID ? -EOPNOTSUPP : check_waitable(clock)) return error;
  const std::optional<CpuClock> cpu_clock = CpuClock::called(clock);
  return cpu_clock ? sleep_on_cpu_clock(*cpu_clock, address, rest_address, absolute)
                   : sleep(address, rest_address, absolute, clock);
}

// From an itimerspec or an itimerval.
template <typename Setting>
i64 read_schedule(u64 address, Schedule& schedule) {
  const std::optional<Setting> setting = read_program<Setting>(address);
  if (!setting) return -EFAULT;
  const std::optional<u64> first = nanoseconds_in(setting->it_value);
  const std::optional<u64> interval = nanoseconds_in(setting->it_interval);
  if (!first || !interval) return -EINVAL;
  schedule = {*first, *first != 0 ? *interval : 0};
  return 0;
}

itimerspec as_itimerspec(Schedule schedule) {
  return {as_timespec(schedule.interval), as_timespec(schedule.first)};
}
itimerval as_itimerval(Schedule schedule) {
  return {as_timeval(schedule.interval), as_timeval(schedule.first)};
}

u64 first_deadline(Schedule schedule, int flags, int clock) {
  static_assert(TIMER_ABSTIME == TFD_TIMER_ABSTIME);
  return schedule.first != 0 ? deadline_for(schedule.first, (flags & TIMER_ABSTIME) != 0, clock) : never;
}

bool is_interval_timer(int which) { return which >= ITIMER_REAL && which <= ITIMER_PROF; }

i64 set_itimer(int which, u64 address, u64 old_address) {
  Schedule schedule;
  if (!is_interval_timer(which)) return -EINVAL;
  if (const i64 error = address != 0 ? read_schedule<itimerval>(address, schedule) : 0) return error;
  const Schedule old = interval_timer(which);
  set_interval_timer(which, schedule);
  return offer(old_address, as_itimerval(old));
}

i64 alarm(u32 seconds) {
  const u64 left = interval_timer(ITIMER_REAL).first;
  set_interval_timer(ITIMER_REAL, {seconds * ns_per_second, 0});
  return left == 0 ? 0 : static_cast<i64>(std::max<u64>((left + ns_per_second / 2) / ns_per_second, 1));
}

i64 create_timer(int clock, u64 event_address, u64 id_address) {
  if (const i64 error = check_waitable(clock)) return error;
  int signal = SIGALRM;
  std::optional<sigval> value;
  u32 thread_id = 0;
  if (event_address != 0) {
    const std::optional<sigevent> event = read_program<sigevent>(event_address);
    if (!event) return -EFAULT;
    const int kind = event->sigev_notify;
    signal = kind == SIGEV_NONE ? 0 : event->sigev_signo;
    value = event->sigev_value;
    thread_id = kind == SIGEV_THREAD_ID ? event->_sigev_un._tid : 0;
    if (kind == SIGEV_THREAD_ID ? find_thread(thread_id) == nullptr
                                : kind != SIGEV_SIGNAL && kind != SIGEV_NONE && kind != SIGEV_THREAD)
      return -EINVAL;
    if (kind != SIGEV_NONE && (signal < 1 || signal > last_signal)) return -EINVAL;
  }
  PosixTimer* timer = create_posix_timer(clock, signal, value, thread_id);
  if (timer == nullptr) return -EAGAIN;
  timer->cpu_clock = CpuClock::called(clock);
  const int id = timer->id;
  if (write_program(id_address, id)) return 0;
  // Another thread may have deleted it while this one waited for the page.
  if (PosixTimer* unwanted = find_posix_timer(id)) delete_posix_timer(*unwanted);
  return -EFAULT;
}

i64 set_timer(int id, int flags, u64 address, u64 old_address) {
  Schedule schedule;
  if (const i64 error = address != 0 ? read_schedule<itimerspec>(address, schedule) : -EINVAL) return error;
  PosixTimer* timer = find_posix_timer(id);
  if (timer == nullptr) return -EINVAL;
  const Schedule old = timer->schedule();
  if (timer->cpu_clock) {
    timer->set_on_cpu_clock(schedule, (flags & TIMER_ABSTIME) != 0);
  } else {
    timer->set(first_deadline(schedule, flags, timer->clock), schedule.interval);
  }
  return offer(old_address, as_itimerspec(old));
}

template <typename Action>
i64 with_timer(int id, Action action) {
  PosixTimer* timer = find_posix_timer(id);
  return timer != nullptr ? action(*timer) : -EINVAL;
}

template <typename Action>
i64 with_timer_file(int descriptor, Action action) {
  const Ref<File> file = find_usable_file(descriptor);
  return !file ? -EBADF : file->kind != File::Kind::timer ? -EINVAL : action(static_cast<TimerFile&>(*file));
}

i64 set_timer_file(TimerFile& timer, int flags, u64 address, u64 old_address) {
  Schedule schedule;
  if ((flags & ~(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET)) != 0) return -EINVAL;  // no clock is ever set
  if (const i64 error = read_schedule<itimerspec>(address, schedule)) return error;
  const Schedule old = schedule_of(timer);
  timer.restart(first_deadline(schedule, flags, timer.clock), schedule.interval);
  return offer(old_address, as_itimerspec(old));
}

}  // namespace

Outcome timer_syscall(const Syscall& call) {
  const int first = call.integer(0);
  const int flags = call.integer(1);
  switch (call.number) {
    case __NR_nanosleep:
      return sleep(call[0], call[1], false, CLOCK_MONOTONIC);
    case __NR_clock_nanosleep:
      return sleep_on(first, (flags & TIMER_ABSTIME) != 0, call[2], call[3]);
    case __NR_alarm:
      return alarm(first);
    case __NR_setitimer:
      return set_itimer(first, call[1], call[2]);
    case __NR_getitimer:
      return is_interval_timer(first) ? reply_with(call[1], as_itimerval(interval_timer(first))) : -EINVAL;
    case __NR_timer_create:
      return create_timer(first, call[1], call[2]);
    case __NR_timer_settime:
      return set_timer(first, flags, call[2], call[3]);
    case __NR_timer_gettime:
      return with_timer(
          first, [&](PosixTimer& timer) { return reply_with(call[1], as_itimerspec(timer.schedule())); });
    case __NR_timer_getoverrun:
      return with_timer(first, [](PosixTimer& timer) { return timer.overruns; });
    case __NR_timer_delete:
      return with_timer(first, [](PosixTimer& timer) {
        delete_posix_timer(timer);
        return 0;
      });
    case __NR_timerfd_create:
      if ((first != CLOCK_REALTIME && first != CLOCK_MONOTONIC && first != CLOCK_BOOTTIME) ||
          (flags & ~(TFD_NONBLOCK | TFD_CLOEXEC)) != 0)
        return -EINVAL;
      return add_descriptor(new TimerFile(O_RDWR | (flags & O_NONBLOCK), first), (flags & O_CLOEXEC) != 0);
    case __NR_timerfd_settime:
      return with_timer_file(
          first, [&](TimerFile& timer) { return set_timer_file(timer, flags, call[2], call[3]); });
    case __NR_timerfd_gettime:
      return with_timer_file(
          first, [&](TimerFile& timer) { return reply_with(call[1], as_itimerspec(schedule_of(timer))); });
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
