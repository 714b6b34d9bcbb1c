#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::posix {

// A system call that returns -errno and touches no thread-local storage, for threads that have lent theirs
// out and for signal handlers. It is also no cancellation point.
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
