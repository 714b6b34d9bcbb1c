#include "unikernel/machine/clock.h"

#include <algorithm>

#include "unikernel/machine/apic.h"
#include "unikernel/machine/cpu.h"

namespace farseal::kernel {
namespace {

// Fixed point.
u64 ns_per_tick_32_32;
u64 apic_ticks_per_ns_32_32;

u64 tsc_hz;
u64 wall_offset_ns;
std::array<u64, max_cores> alarms;

}  // namespace

void start_clock(const ClockRates& rates) {
  ns_per_tick_32_32 = (ns_per_second << 32) / rates.tsc_hz;
  apic_ticks_per_ns_32_32 = (std::min<u64>(rates.apic_hz, ~u32{0}) << 32) / ns_per_second;
  tsc_hz = rates.tsc_hz;
  wall_offset_ns = rates.wall_clock_at_zero_ns;
}

u64 time_stamp_hz() { return tsc_hz; }

u64 monotonic_ns() {
  return static_cast<u64>(static_cast<__uint128_t>(__builtin_ia32_rdtsc()) * ns_per_tick_32_32 >> 32);
}

u64 wall_clock_offset_ns() { return wall_offset_ns; }

void set_alarm(u64 deadline) {
  const u64 now = monotonic_ns();
  // An alarm with no delay at all could leave the program no time to run.
  const u64 delay = std::clamp(elapsed(now, deadline), 20 * ns_per_microsecond, ns_per_second);
  alarms[core_index()] = now + delay;
  set_apic_timer(std::max<u32>(delay * apic_ticks_per_ns_32_32 >> 32, 1));
}

u64 alarm_deadline() { return alarms[core_index()]; }

}  // namespace farseal::kernel
