// The kernel's messages, and the ways that a guest ends.
#pragma once

#include "base/text.h"

namespace farseal::kernel {

// One line on the serial console, which the launcher copies to standard error.
void report(const Text& message);

[[noreturn]] void exit_guest(int status);
// Farseal cannot go on.
[[noreturn]] void stop(const Text& cause);
// The program ends as if by a signal.
[[noreturn]] void kill_program(int signal, const Text& cause);

}  // namespace farseal::kernel
