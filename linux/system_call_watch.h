// Lets a program with one thread take its faults as signals, which is much quicker than waking
// another thread, for as long as it cannot tell the difference. Linux's syscall user dispatch shows us each
// of its system calls first. At the first that is not known to be harmless, the pager turns to its fault
// thread for good.
#pragma once

#include "linux/watcher.h"

namespace farseal::linux_host {

// Whether the process is one that can be watched: it has one thread, no debugger, no alternate stack, and
// nothing that blocks SIGBUS or SIGSYS.
bool can_watch_system_calls();

// For a watcher in `signal_first`, which it turns to messages at once if Linux refuses.
void watch_system_calls(Watcher& watcher);
// Does nothing unless they are watched. With `only`, nothing unless that is the watcher.
void stop_watching_system_calls(const Watcher* only = nullptr);

// For Farseal's own calls on the program's thread. It holds off the program's signal handlers, and does not
// nest.
class [[nodiscard]] Unwatched {
 public:
  Unwatched();
  ~Unwatched();
  Unwatched(const Unwatched&) = delete;

 private:
  std::optional<u64> programs_mask_;
};

}  // namespace farseal::linux_host
