// Finds the clocks' rates from ACPI's timer, and the date from the battery's clock.
#include <chrono>

#include "unikernel/machine/acpi.h"
#include "unikernel/machine/apic.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/x86.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr u64 acpi_timer_hz = 3'579'545;
constexpr u32 acpi_timer_mask = 0xff'ffff;

struct Reading {
  u64 tsc;
  u32 acpi;
  u32 apic;
};

// The tightest of a few tries, in case a hypervisor or the firmware interrupts one.
Reading read_counters() {
  Reading best{};
  u64 narrowest = never;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const Reading reading{__builtin_ia32_rdtsc(), read_port<u32>(acpi().timer_port), read_apic_timer()};
    const u64 width = __builtin_ia32_rdtsc() - reading.tsc;
    if (width < narrowest) best = reading;
    narrowest = std::min(narrowest, width);
  }
  return best;
}

u8 read_cmos(u8 index) {
  write_port8(0x70, index);
  return read_port<u8>(0x71);
}

// It is taken to keep UTC, in this century.
u64 battery_clock_seconds() {
  const auto read_fields = [] {
    return std::array{read_cmos(0), read_cmos(2), read_cmos(4), read_cmos(7), read_cmos(8), read_cmos(9)};
  };
  constexpr u8 updating = 0x80;
  std::array<u8, 6> fields{};
  for (int attempt = 0; attempt < 10'000; ++attempt) {
    fields = read_fields();
    if ((read_cmos(0xa) & updating) == 0 && fields == read_fields()) break;
  }
  auto& [second, minute, hour, day, month, year] = fields;
  const u8 format = read_cmos(0xb);
  const bool afternoon = (hour & 0x80) != 0;
  hour &= 0x7f;
  for (u8& field : fields) field = (format & 4) != 0 ? field : field / 16 * 10 + field % 16;
  if ((format & 2) == 0) hour = hour % 12 + (afternoon ? 12 : 0);
  const std::chrono::sys_days date = std::chrono::year(2000 + year) / month / day;
  return ((date.time_since_epoch().count() * 24 + hour) * 60 + minute) * 60 + second;
}

}  // namespace

ClockRates measure_clocks() {
  if (acpi().timer_port == 0)
    stop(Text("the firmware names no ACPI timer, so the kernel cannot tell the time"));
  set_apic_timer(~u32{0});
  const Reading start = read_counters();
  const auto ticks_until = [&](u32 reading) { return (reading - start.acpi) & acpi_timer_mask; };
  while (ticks_until(read_port<u32>(acpi().timer_port)) < acpi_timer_hz / 20) {
    if (__builtin_ia32_rdtsc() - start.tsc > 20 * ns_per_second) stop(Text("the ACPI timer does not count"));
  }
  const Reading end = read_counters();
  set_apic_timer(0);

  ClockRates rates{(end.tsc - start.tsc) * acpi_timer_hz / ticks_until(end.acpi),
                   (start.apic - end.apic) * acpi_timer_hz / ticks_until(end.acpi), 0};
  start_clock(rates);
  rates.wall_clock_at_zero_ns = battery_clock_seconds() * ns_per_second - monotonic_ns();
  return rates;
}

}  // namespace farseal::kernel
