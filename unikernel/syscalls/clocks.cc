// Telling the time, and reading the times that the program gives.
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr u64 utc_zone = 0;

std::optional<u64> read_clock(int clock) {
  const std::optional<u64> offset = offset_of(clock);
  if (offset) return monotonic_ns() + *offset;
  const KernelLocked locked;
  const std::optional<CpuClock> cpu_clock = CpuClock::called(clock);
  return cpu_clock ? cpu_clock->read() : std::nullopt;
}

u64 wall_clock_ns() { return monotonic_ns() + wall_clock_offset_ns(); }

}  // namespace

std::optional<u64> offset_of(int clock) {
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_TAI)
    return wall_clock_offset_ns();
  const bool monotonic = clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_RAW ||
                         clock == CLOCK_MONOTONIC_COARSE || clock == CLOCK_BOOTTIME;
  return monotonic ? std::optional<u64>(0) : std::nullopt;
}

std::optional<u64> nanoseconds_in(timespec time) {
  constexpr time_t a_century = 100L * 365 * 24 * 3600;
  if (time.tv_sec < 0 || static_cast<u64>(time.tv_nsec) >= ns_per_second) return std::nullopt;
  return std::min(time.tv_sec, 2 * a_century) * ns_per_second + time.tv_nsec;
}

std::optional<u64> nanoseconds_in(timeval time) {
  return nanoseconds_in(timespec{time.tv_sec, std::clamp<long>(time.tv_usec, -1, 1'000'000) * 1000});
}

u64 deadline_for(u64 ns, bool absolute, int clock) {
  return absolute ? elapsed(offset_of(clock).value_or(0), ns) : monotonic_ns() + ns;
}

i64 read_deadline(u64 address, u64& deadline, bool absolute, int clock) {
  deadline = never;
  if (address == 0) return 0;
  const std::optional<timespec> time = read_program<timespec>(address);
  if (!time) return -EFAULT;
  const std::optional<u64> ns = nanoseconds_in(*time);
  if (!ns || !offset_of(clock)) return -EINVAL;
  deadline = deadline_for(*ns, absolute, clock);
  return 0;
}

Outcome clock_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_clock_gettime: {
      const std::optional<u64> ns = read_clock(call.integer(0));
      return ns ? reply_with(call[1], as_timespec(*ns)) : -EINVAL;
    }
    case __NR_clock_getres:
      return read_clock(call.integer(0)) ? offer(call[1], as_timespec(1)) : -EINVAL;
    case __NR_gettimeofday:
      return offer(call[1], utc_zone) != 0 ? -EFAULT : offer(call[0], as_timeval(wall_clock_ns()));
    case __NR_time: {
      const time_t now = as_timespec(wall_clock_ns()).tv_sec;
      return offer(call[0], now) != 0 ? -EFAULT : now;
    }
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
