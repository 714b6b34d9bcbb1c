// Running the program's handlers, on Linux's stack frames. All of this needs the kernel lock.
#pragma once

#include <climits>

#include "unikernel/process/thread.h"

namespace farseal::kernel {

// The last step before the current thread returns to the program. `call` is the system call that it was in.
void deliver_signals(TrapFrame& frame, std::optional<u64> call);
// For a fault, which the program cannot block or ignore.
void deliver_fault(TrapFrame& frame, const siginfo_t& info, const Text& cause);
// rt_sigreturn().
void return_from_handler(TrapFrame& frame);

// As sigaltstack() reports it.
// SS_AUTODISARM, which the C library's headers lack.
inline constexpr int disarmed_in_handlers = INT_MIN;
// For sigaltstack(). Returns 0 or -errno.
i64 set_signal_stack(Thread& thread, const stack_t& stack);
stack_t describe_signal_stack(Thread& thread);

}  // namespace farseal::kernel
