// One processor's descriptor tables and registers.
#pragma once

#include "unikernel/machine/trap_frame.h"

namespace farseal::kernel {

inline constexpr size_t max_cores = 64;

// On the core itself. The first stops the kernel if the CPU lacks something.
void start_cpu(u32 index);

// A thread may be on another core after it has slept.
inline u32 core_index() {
  u32 index = 0;
  asm volatile("movl %%gs:%c1, %0" : "=r"(index) : "i"(CPU_INDEX));
  return index;
}

// For a trap that may have struck in the kernel's first or last instructions, where GS is the program's.
void recover_kernels_gs();

// Whether this is QEMU's emulation, as against hardware or KVM.
bool cpu_is_emulated();

// Where the next trap or system call puts its frame. Null is for a core that halts. Returns the last one.
TrapFrame* set_trap_frame(TrapFrame* frame);
bool is_threads_frame(const TrapFrame& frame);

// As a new program or a signal handler starts.
void reset_vector_state(TrapFrame& frame);
// Clears whatever in a state from the program would fault when it is restored.
void sanitise_vector_state(TrapFrame& frame);

// From the CPU's random source. The kernel does not start without one.
void fill_random(std::span<u8> bytes);
u64 random_word();

}  // namespace farseal::kernel
