// The kernel's messages, and the ways that it ends.
#pragma once

#include "base/text.h"

namespace farseal::kernel {

// One line on the serial console, which a launcher copies to standard error.
void report(const Text& message);

// It needs the kernel lock.
[[noreturn]] void exit_program(int status);
// Farseal cannot go on. Any core may call this, whatever locks it holds.
[[noreturn]] void stop(const Text& cause);

}  // namespace farseal::kernel
