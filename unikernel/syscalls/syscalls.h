// Linux's system calls. None reports a success that it did not achieve. docs/unikernel.md lists them.
#pragma once

#include <asm/unistd.h>

#include <cerrno>
#include <optional>

#include "unikernel/machine/trap_frame.h"
#include "unikernel/memory/program_memory.h"

namespace farseal::kernel {

inline constexpr size_t max_descriptors = 256;

struct Syscall {
  u64 number;
  std::array<u64, 6> arguments;

  u64 operator[](size_t index) const { return arguments[index]; }
  // The upper half of an int's register is not defined.
  int integer(size_t index) const { return static_cast<int>(arguments[index]); }
};

// The result or -errno; nothing if the call is not one of that file's.
using Outcome = std::optional<i64>;

Outcome farseal_syscall(const Syscall& call);
Outcome file_syscall(const Syscall& call);
Outcome memory_syscall(const Syscall& call);
Outcome signal_syscall(const Syscall& call);
Outcome system_syscall(const Syscall& call);
Outcome thread_syscall(const Syscall& call);
Outcome time_syscall(const Syscall& call);

void handle_syscall(TrapFrame& frame);

// For a call whose result is one structure.
template <typename T>
i64 reply_with(u64 address, const T& value) {
  return write_program(address, value) ? 0 : -EFAULT;
}

// Reads a timespec as a deadline in monotonic_ns(): relative to now, or absolute on `clock`. Returns 0 or
// -errno.
i64 read_deadline(u64 address, bool absolute, int clock, u64& deadline);

// As if the program had sent itself the signal.
void raise_signal(int signal);
i64 random_to_program(u64 buffer, u64 bytes);

}  // namespace farseal::kernel
