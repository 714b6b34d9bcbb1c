// What machine/traps.S leaves at the top of a thread's kernel stack, for every trap and system call alike.
#pragma once

#define TRAP_VECTOR_STATE_BYTES 2752 /* XSAVE's area up to AVX-512, rounded to 64 */
#define TRAP_SYSCALL 256             /* no real vector */
#define TRAP_VECTORS 64
#define PROGRAM_DATA_SELECTOR 0x2b /* ring 3; both are Linux's numbers */
#define PROGRAM_CODE_SELECTOR 0x33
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

inline constexpr u64 kernel_code_selector = 8;
inline constexpr u64 single_stepping = 0x100;     // in rflags
inline constexpr u64 interrupts_enabled = 0x200;  // in rflags

inline constexpr u64 division_vector = 0;
inline constexpr u64 debug_vector = 1;
inline constexpr u64 nmi_vector = 2;
inline constexpr u64 breakpoint_vector = 3;
inline constexpr u64 overflow_vector = 4;
inline constexpr u64 illegal_instruction_vector = 6;
inline constexpr u64 stack_segment_vector = 12;
inline constexpr u64 general_protection_vector = 13;
inline constexpr u64 page_fault_vector = 14;
inline constexpr u64 x87_error_vector = 16;
inline constexpr u64 sse_error_vector = 19;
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
