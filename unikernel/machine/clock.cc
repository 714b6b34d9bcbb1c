#include "unikernel/machine/clock.h"

#include <algorithm>

#include "unikernel/machine/trap_frame.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"

namespace farseal::kernel {
namespace {

enum class Apic : size_t {
  end_of_interrupt = 0xb0,
  spurious = 0xf0,
  timer = 0x320,
  legacy_line = 0x350,
  initial_count = 0x380,
  divider = 0x3e0,
};

u8* apic_registers;
u64 ns_per_tick_32_32;  // fixed point
u64 wall_offset_ns;

void write_apic(Apic offset, u32 value) {
  *reinterpret_cast<volatile u32*>(apic_registers + static_cast<size_t>(offset)) = value;
}

}  // namespace

void start_clock(u64 tsc_hz, u64 wall_clock_ns) {
  ns_per_tick_32_32 = (ns_per_second << 32) / tsc_hz;
  // QEMU starts the counter at zero, a moment after the launcher read its clock.
  wall_offset_ns = wall_clock_ns;

  // The firmware leaves the 8259s open and the 8254 ticking, which would wake the host 18 times a second.
  // They go before their line to the APIC does: masking that with an interrupt pending makes QEMU deliver a
  // wild vector.
  write_port8(0x21, 0xff);
  write_port8(0xa1, 0xff);
  write_port8(0x43, 0x30);
  write_port8(0x40, 1);
  write_port8(0x40, 0);

  constexpr u32 enabled = 0x100;
  constexpr u32 masked = 0x10000;
  constexpr u32 divide_by_one = 0xb;
  apic_registers = direct(round_down(read_msr(Msr::apic_base), page_bytes));
  write_apic(Apic::spurious, enabled | spurious_vector);
  write_apic(Apic::legacy_line, masked);
  write_apic(Apic::divider, divide_by_one);
  write_apic(Apic::timer, timer_vector);
}

u64 monotonic_ns() {
  return static_cast<u64>(static_cast<__uint128_t>(__builtin_ia32_rdtsc()) * ns_per_tick_32_32 >> 32);
}

u64 wall_clock_offset_ns() { return wall_offset_ns; }

// The APIC timer of QEMU and KVM counts nanoseconds. Alarms only bound a sleep or a time slice; no clock that
// the program reads depends on them.
void set_alarm(u64 delay_ns) { write_apic(Apic::initial_count, std::clamp<u64>(delay_ns, 1, ns_per_second)); }

void acknowledge_alarm() { write_apic(Apic::end_of_interrupt, 0); }

}  // namespace farseal::kernel
