// Replaces the program, and starts the first one. All of this needs the kernel lock.
#pragma once

#include "unikernel/image.h"
#include "unikernel/machine/trap_frame.h"
#include "unikernel/support/heap.h"

namespace farseal::kernel {

inline constexpr u64 main_stack_bytes = 8 * mib;
inline constexpr u64 main_stack_top = 0x7fff'ff00'0000;
// The arguments and variables, with their pointers. C libraries tell programs that it is this share.
inline constexpr size_t largest_strings_bytes = main_stack_bytes / 4;

// Each string ends in a zero byte.
struct Invocation {
  Buffer path;  // but this one
  Buffer arguments;
  Buffer variables;
};

// Sets `frame` to start the program. Otherwise returns -errno, with nothing changed, and says why in `fault`.
i64 execute(Invocation& invocation, TrapFrame& frame, Text& fault);
// Enters the image's working folder and executes its program, or stops. The caller must be able to wait.
void execute_first_program(const Payload& payload, TrapFrame& frame);

// What brk() moves.
struct ProgramBreak {
  u64 start;
  u64 end;
};
ProgramBreak& program_break();
std::string_view program_path();
std::string_view program_arguments();
std::string_view program_variables();
std::string_view program_auxiliary_vector();
u64 first_stack_pointer();

}  // namespace farseal::kernel
