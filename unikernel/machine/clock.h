// Time from the time-stamp counter, and one alarm from the local APIC.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

inline constexpr u64 ns_per_second = 1'000'000'000;
inline constexpr u64 never = ~u64{0};

void start_clock(u64 tsc_hz, u64 wall_clock_ns);

u64 monotonic_ns();
// Add this to monotonic_ns() for the time since 1970.
u64 wall_clock_offset_ns();

// Raises timer_vector once, replacing any earlier alarm.
void set_alarm(u64 delay_ns);
void acknowledge_alarm();

}  // namespace farseal::kernel
