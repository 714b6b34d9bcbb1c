// The kernel leaves a hole in a core for an absent page, and cannot be made to wait for one. So before a
// fatal signal is delivered, the absent pages go to an unnamed file, which is mapped in their place. The
// kernel then writes the core itself, to a file or a pipe, and by all its own rules.
#pragma once

#include "linux/run/fault_server.h"

namespace farseal::run {

// Whether the signal's default action is to dump core.
bool is_core_signal(int signal);
// By the process's RLIMIT_CORE and coredump_filter, and the machine's core_pattern.
bool would_dump_anonymous_memory(pid_t tid);

struct CoreFailure {
  std::string cause;
};

// Every thread of the space is stopped, and `tid` is about to dump core. A CoreFailure harms only the core.
// A process whose limit allows no core is kept from dumping one, even to a handler. `meanwhile` is called
// often.
void prepare_core(FaultServer& server, Space& space, pid_t tid, const std::function<void()>& meanwhile);

// No page is absent, so this only keeps the memory from a handler that would ignore `ulimit -c 0`.
void prepare_core_without_agent(pid_t tid);

}  // namespace farseal::run
