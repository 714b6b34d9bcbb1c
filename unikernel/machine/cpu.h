// One processor's descriptor tables and registers.
#pragma once

#include "unikernel/machine/trap_frame.h"

namespace farseal::kernel {

void start_cpu();

// Where the next trap or system call puts its frame. Null is for the scheduler, between threads.
void set_trap_frame(TrapFrame* frame);

// From the CPU's random source. The kernel does not start without one.
void fill_random(std::span<u8> bytes);

}  // namespace farseal::kernel
