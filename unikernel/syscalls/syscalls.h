// Linux's system calls. None reports a success that it did not achieve. docs/unikernel.md lists them.
#pragma once

#include <asm/unistd.h>

#include <optional>

#include "unikernel/machine/clock.h"
#include "unikernel/machine/trap_frame.h"
#include "unikernel/memory/program_memory.h"

namespace farseal::kernel {

struct Syscall {
  u64 number;
  std::array<u64, 6> arguments;

  u64 operator[](size_t index) const { return arguments[index]; }
  // The upper half of an int's register is not defined.
  int integer(size_t index) const { return static_cast<int>(arguments[index]); }
};

// The result or -errno; nothing if the call is not one of that group's.
using Outcome = std::optional<i64>;

// These three groups run without the kernel lock.
Outcome farseal_syscall(const Syscall& call);
Outcome program_rnic_syscall(const Syscall& call);
Outcome clock_syscall(const Syscall& call);

Outcome attribute_syscall(const Syscall& call);
Outcome descriptor_syscall(const Syscall& call);
Outcome futex_syscall(const Syscall& call);
Outcome identity_syscall(const Syscall& call);
Outcome io_syscall(const Syscall& call);
Outcome memory_advice_syscall(const Syscall& call);
Outcome memory_syscall(const Syscall& call);
Outcome metadata_syscall(const Syscall& call);
Outcome name_syscall(const Syscall& call);
Outcome polling_syscall(const Syscall& call);
Outcome process_option_syscall(const Syscall& call);
Outcome process_syscall(const Syscall& call);
Outcome scheduling_syscall(const Syscall& call);
Outcome signal_syscall(const Syscall& call);
Outcome socket_syscall(const Syscall& call);
Outcome splice_syscall(const Syscall& call);
Outcome syncing_syscall(const Syscall& call);
Outcome system_syscall(const Syscall& call);
Outcome thread_syscall(const Syscall& call);
Outcome timer_syscall(const Syscall& call);

void handle_syscall(TrapFrame& frame);

// What to add to monotonic_ns() for that clock; nothing if it is not one that a thread can wait on.
std::optional<u64> offset_of(int clock);
// Nothing if it is no good. Centuries are cut short.
std::optional<u64> nanoseconds_in(timespec time);
std::optional<u64> nanoseconds_in(timeval time);
// A time as a deadline in monotonic_ns(): relative to now, or absolute on `clock`, which has an offset.
u64 deadline_for(u64 ns, bool absolute, int clock);
// The same from the program's timespec, where a null pointer is never. Returns 0 or -errno.
i64 read_deadline(u64 address, u64& deadline, bool absolute = false, int clock = CLOCK_MONOTONIC);

// Blocks other signals until the call has returned and any handler has run. A null pointer changes nothing.
// After a result that is not -EINTR, no handler runs under them.
i64 block_during_call(u64 address, u64 bytes);
i64 unblock_unless_interrupted(i64 result);

// Reads the program's array of iovec. Returns 0 or -errno.
i64 read_pieces(u64 address, u64 count, Buffer& pieces);

}  // namespace farseal::kernel
