// Each core's local interrupt controller.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

// The low half of the interrupt command register. A plain vector is one too.
inline constexpr u32 apic_nmi = 0x400;
inline constexpr u32 apic_init = 0x4500;
inline constexpr u32 apic_startup = 0x4600;

void start_apic();
u32 apic_id();
void end_interrupt();
void send_interrupt(u32 target_apic_id, u32 command);

// Counts down, and raises timer_vector at zero.
void set_apic_timer(u32 ticks);
u32 read_apic_timer();

}  // namespace farseal::kernel
