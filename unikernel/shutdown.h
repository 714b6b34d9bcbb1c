// The kernel's messages, and the ways that it ends.
#pragma once

#include "base/text.h"

namespace farseal::kernel {

// One line on the serial console, which a launcher copies to standard error.
void report(const Text& message);
// Whether some core has begun to end the machine.
bool is_ending();

// It needs the kernel lock.
[[noreturn]] void exit_program(int status);
// Farseal cannot go on. Any core may call this, whatever locks it holds.
[[noreturn]] void stop(const Text& cause);
[[noreturn]] void stop(std::string_view cause);

// For a trap in the kernel once the cores are stopping. The core that ends the machine returns from it only
// if it is no crash, and there is still time to take leave of the memory nodes. No other core returns.
void take_trap_while_ending(bool is_crash);

}  // namespace farseal::kernel
