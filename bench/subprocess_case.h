#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "bench/measure.h"
#include "posix/error.h"

namespace farseal::bench {

// A case whose samples are taken in a child process, by the function that `prepare` returns there. The child
// sleeps between samples and ends with its parent.
inline Case in_subprocess(const std::string& name, const std::string& unit,
                          const std::function<std::function<double()>()>& prepare) {
  std::array<int, 2> ends{};
  posix::checked(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), "create a socket");
  if (posix::checked(fork(), "fork") == 0) {
    close(ends[0]);
    const std::function<double()> sample = prepare();
    for (double value = 0; read(ends[1], &value, sizeof(value)) > 0;) {
      value = sample();
      send(ends[1], &value, sizeof(value), MSG_NOSIGNAL);
    }
    _exit(0);
  }
  close(ends[1]);

  Case remote{
      name, unit, [name, child = ends[0]] {
        usleep(5000);  // until the last case's RNIC has stopped polling
        double value = 0;
        if (send(child, &value, sizeof(value), MSG_NOSIGNAL) < 0 || read(child, &value, sizeof(value)) <= 0) {
          posix::fail("the ", name.c_str(), " case failed");
        }
        return value;
      }};
  remote.sample();  // so that one child prepares at a time
  return remote;
}

}  // namespace farseal::bench
