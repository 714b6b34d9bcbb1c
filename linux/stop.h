// Ending the program from any context, a signal handler included.
#pragma once

#include <sys/types.h>

#include "base/text.h"

namespace farseal::linux_host {

// Prints the cause, writes the statistics files and exits. It runs none of the program's exit handlers, which
// might touch far memory.
[[noreturn]] void stop_program(const Text& cause);

// For a failed raw system call: `result` is -errno.
[[noreturn]] void stop_program(const char* action, i64 result);

// When this process is stopped, but not a child of it, that process gets the signal.
void signal_at_stop(pid_t process, int signal);

}  // namespace farseal::linux_host
