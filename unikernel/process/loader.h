// Loads a static ELF program as Linux would.
#pragma once

#include "unikernel/image.h"
#include "unikernel/machine/trap_frame.h"

namespace farseal::kernel {

inline constexpr u64 main_stack_bytes = 8 * mib;

// Maps the program and its stack, and sets `frame` to start it. Stops the kernel if the program is no good.
void load_program(const Payload& payload, TrapFrame& frame);

// Where brk() begins.
u64 heap_start();

}  // namespace farseal::kernel
