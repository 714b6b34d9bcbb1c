// The program's death by a signal. All of this needs the kernel lock.
#pragma once

#include <csignal>

#include "base/text.h"

namespace farseal::kernel {

// Whether Linux would dump core for it. Only the thread that takes such a signal may die of it.
bool is_crash(int signal);

// Prints the cause and the current thread's backtrace, and exits with 128 plus the signal.
[[noreturn]] void crash(int signal, const Text& cause);
// Carries out a signal's default action.
[[noreturn]] void die_of(const siginfo_t& info);
// Many handlers print a report and then raise the signal again, which would lose its cause.
void remember_fault(int signal, const Text& cause);

// A backtrace may wait for pages. Meanwhile this stops any other thread from speaking or exiting.
void stand_still_if_crashing();

}  // namespace farseal::kernel
