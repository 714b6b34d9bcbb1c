// What machine/traps.S leaves at the top of a thread's kernel stack, for every trap and system call alike.
#pragma once

#define TRAP_VECTOR_STATE_BYTES 2752 /* XSAVE's area up to AVX-512, rounded to 64 */
#define TRAP_SYSCALL 256             /* no real vector */
#define TRAP_VECTORS 64
#define CPU_SAVED_RSP 0
#define CPU_INDEX 8
#define CPU_TRAP_STACK 48 /* the task state's first interrupt stack */

#ifndef __ASSEMBLER__

#include <array>

#include "base/bytes.h"

namespace farseal::kernel {

struct alignas(64) TrapFrame {
  std::array<u8, TRAP_VECTOR_STATE_BYTES> vector_state;
  std::array<u64, 2> padding;
  u64 r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax;
  u64 vector, error_code;
  u64 rip, cs, rflags, rsp, ss;
};
static_assert(sizeof(TrapFrame) == TRAP_VECTOR_STATE_BYTES + 24 * 8);

inline constexpr u64 code_selector = 8;
inline constexpr u64 data_selector = 16;
inline constexpr u64 interrupts_enabled = 0x200;  // in rflags: only the program runs so
inline constexpr u64 nmi_vector = 2;
inline constexpr u64 page_fault_vector = 14;
inline constexpr u64 first_interrupt_vector = 32;
inline constexpr u64 timer_vector = 48;
inline constexpr u64 kick_vector = 49;
inline constexpr u64 nic_vector = 50;
inline constexpr u64 spurious_vector = 63;

extern "C" void handle_trap(TrapFrame& frame);
// What every trap does last: it may give up the core, or enter a signal's handler.
void return_to_program(TrapFrame& frame);
extern "C" [[noreturn]] void return_from_trap(TrapFrame& frame);

}  // namespace farseal::kernel

#endif
