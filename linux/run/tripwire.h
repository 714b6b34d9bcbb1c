// Once a userfaultfd is closed, absent pages read as zeros, and a dying supervisor closes its descriptors
// before the kernel kills what it traces. So each process's userfaultfd also lies unread in a pair of
// sockets, which are set to send it SIGKILL on any change. Whichever end closes first sends that, before it
// drops what it holds.
#pragma once

#include <fcntl.h>

#include <csignal>

#include "linux/descriptors.h"

namespace farseal::run {

class Tripwire {
 public:
  Tripwire(pid_t process, int faults) : ends_(linux_host::socket_pair(SOCK_STREAM)) {
    linux_host::send_descriptor(ends_[0].get(), faults);
    for (const int end : {ends_[0].get(), ends_[1].get()}) {
      if (fcntl(end, F_SETOWN, process) != 0 && errno == ESRCH) return;
      posix::checked(fcntl(end, F_SETSIG, SIGKILL) | fcntl(end, F_SETFL, O_ASYNC), "guard a process");
    }
  }
  ~Tripwire() {
    for (const posix::Descriptor& end : ends_) fcntl(end.get(), F_SETFL, 0);
  }

 private:
  std::array<posix::Descriptor, 2> ends_;
};

}  // namespace farseal::run
