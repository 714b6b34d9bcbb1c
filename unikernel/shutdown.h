// The kernel's messages, and the ways that it ends. Any core may call these, whatever locks it holds.
#pragma once

#include "base/text.h"

namespace farseal::kernel {

// One line on the serial console, which a launcher copies to standard error.
void report(const Text& message);

[[noreturn]] void exit_program(int status);
// Farseal cannot go on.
[[noreturn]] void stop(const Text& cause);

}  // namespace farseal::kernel
