#pragma once

#include <sys/prctl.h>

#include <csignal>

#include "bench/measure.h"
#include "linux/descriptors.h"

namespace farseal::bench {

// Forks, runs `body` there with one end of a socket that keeps messages whole, and gives the other end. The
// child ends with the calling thread at the latest.
inline posix::Descriptor start_child(const std::function<void(int socket)>& body) {
  auto ends = linux_host::socket_pair(SOCK_SEQPACKET);
  if (posix::checked(fork(), "fork") != 0) return std::move(ends[0]);
  ends[0] = {};
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  _exit(report_failure([&] { body(ends[1].get()); }));
}

}  // namespace farseal::bench
