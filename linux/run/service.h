// A service manager knows a service by the id of the process that it started: it takes notifications from
// that id alone, names it in LISTEN_PID and WATCHDOG_PID, signals it, and waits for its status. So there the
// command becomes the program, and the supervisor is a detached process beside it.
#pragma once

#include <sys/types.h>

#include "base/posix/descriptor.h"

namespace farseal::run {

// False for an init or a subreaper too, whose program would find the supervisor among its children.
bool should_become_program();

// Forks a process whose parent has already ended. True in that process.
bool fork_detached();

// If standard error is a client's connection, as under Accept=yes, makes it the system's log instead.
void keep_messages_from_client();

// A child of the supervisor that says so if the supervisor is killed, which no command is left to do.
class Monitor {
 public:
  // Forks. Signals must be blocked.
  Monitor();
  ~Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

 private:
  posix::Descriptor link_;
  posix::Descriptor handle_;
};

}  // namespace farseal::run
