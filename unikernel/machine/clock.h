// Time from the time-stamp counter, and one alarm for each core from its APIC.
#pragma once

#include <sys/time.h>

#include <ctime>

#include "base/bytes.h"

namespace farseal::kernel {

inline constexpr u64 ns_per_microsecond = 1000;
inline constexpr u64 ns_per_millisecond = 1'000'000;
inline constexpr u64 ns_per_second = 1'000'000'000;
inline constexpr u64 ns_per_clock_tick = 10 * ns_per_millisecond;  // of times() and /proc
inline constexpr u64 never = ~u64{0};

inline timespec as_timespec(u64 ns) {
  return {static_cast<time_t>(ns / ns_per_second), static_cast<long>(ns % ns_per_second)};
}

inline timeval as_timeval(u64 ns) { return {as_timespec(ns).tv_sec, as_timespec(ns).tv_nsec / 1000}; }

struct ClockRates {
  u64 tsc_hz;
  u64 apic_hz;
  u64 wall_clock_at_zero_ns;  // when the time-stamp counter was 0
};

void start_clock(const ClockRates& rates);
// For a machine with no launcher to ask. Takes some tens of milliseconds.
ClockRates measure_clocks();

u64 time_stamp_hz();
u64 monotonic_ns();
// Add this to monotonic_ns() for the time since 1970.
u64 wall_clock_offset_ns();
// Not negative, even if `then` comes from another core's counter.
inline u64 elapsed(u64 then, u64 now) { return now > then ? now - then : 0; }

// Raises timer_vector once on this core, within a second, and replaces any earlier alarm.
void set_alarm(u64 deadline);
u64 alarm_deadline();

}  // namespace farseal::kernel
