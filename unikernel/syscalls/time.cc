#include <sys/time.h>

#include <algorithm>
#include <ctime>

#include "unikernel/process/futex.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// What to add to monotonic_ns(). The kernel keeps no CPU-time clocks.
std::optional<u64> offset_of(int clock) {
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) return wall_clock_offset_ns();
  const bool monotonic = clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_RAW ||
                         clock == CLOCK_MONOTONIC_COARSE || clock == CLOCK_BOOTTIME;
  return monotonic ? std::optional<u64>(0) : std::nullopt;
}

timespec as_timespec(u64 ns) {
  return {static_cast<time_t>(ns / ns_per_second), static_cast<long>(ns % ns_per_second)};
}

timespec wall_clock() { return as_timespec(monotonic_ns() + wall_clock_offset_ns()); }

i64 sleep(u64 address, bool absolute, int clock) {
  u64 deadline = never;
  if (const i64 error = read_deadline(address, absolute, clock, deadline)) return error;
  sleep_until(deadline);
  return 0;
}

}  // namespace

i64 read_deadline(u64 address, bool absolute, int clock, u64& deadline) {
  constexpr time_t a_century = 100L * 365 * 24 * 3600;
  const std::optional<timespec> time = read_program<timespec>(address);
  if (!time) return -EFAULT;
  const std::optional<u64> offset = offset_of(clock);
  if (!offset || time->tv_sec < 0 || static_cast<u64>(time->tv_nsec) >= ns_per_second) return -EINVAL;
  const u64 ns = std::min(time->tv_sec, 2 * a_century) * ns_per_second + time->tv_nsec;
  deadline = absolute ? ns - std::min(ns, *offset) : monotonic_ns() + ns;
  return 0;
}

Outcome time_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_clock_gettime: {
      const std::optional<u64> offset = offset_of(call.integer(0));
      return offset ? reply_with(call[1], as_timespec(monotonic_ns() + *offset)) : -EINVAL;
    }
    case __NR_clock_getres:
      if (!offset_of(call.integer(0))) return -EINVAL;
      return call[1] != 0 ? reply_with(call[1], as_timespec(1)) : 0;
    case __NR_gettimeofday: {
      const timespec now = wall_clock();
      if (call[1] != 0 && !write_program(call[1], u64{0})) return -EFAULT;  // the time zone
      return call[0] != 0 ? reply_with(call[0], timeval{now.tv_sec, now.tv_nsec / 1000}) : 0;
    }
    case __NR_time: {
      const time_t now = wall_clock().tv_sec;
      return call[0] == 0 || write_program(call[0], now) ? now : -EFAULT;
    }
    case __NR_nanosleep:
      return sleep(call[0], false, CLOCK_MONOTONIC);
    case __NR_clock_nanosleep:
      return sleep(call[2], (call.integer(1) & TIMER_ABSTIME) != 0, call.integer(0));
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
