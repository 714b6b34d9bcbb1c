#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::posix {

inline constexpr u8 syscall_instruction_bytes = 2;

// Makes a system call, and returns -errno on failure. It touches no thread-local storage, so it is safe in a
// signal handler, or on a thread whose thread-local storage is in use elsewhere. It is not a cancellation
// point.
template <typename... Arguments>
i64 raw_syscall(i64 number, Arguments... arguments) {
  const std::array<i64, 6> values{(i64)arguments...};  // the C cast takes pointers and integers alike
  i64 result = 0;
  asm volatile("mov %5, %%r10; mov %6, %%r8; mov %7, %%r9; syscall"
               : "=a"(result)
               : "a"(number), "D"(values[0]), "S"(values[1]), "d"(values[2]), "rmn"(values[3]),
                 "rmn"(values[4]), "rmn"(values[5])
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return result;
}

}  // namespace farseal::posix
