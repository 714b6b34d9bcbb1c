#pragma once

#include <sys/socket.h>

#include "bench/measure.h"
#include "memnode/daemon.h"

namespace farseal::bench {

// Returns its URL. It ends with this process.
inline std::string fork_memory_node(u64 pool_bytes) {
  std::array<int, 2> ends{};
  posix::checked(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), "create a socket");
  std::array<char, 128> url{};
  if (posix::checked(fork(), "fork") == 0) {
    close(ends[0]);
    _exit(report_failure([&] {
      memnode::Daemon node({"tcp://127.0.0.1:0", pool_bytes});
      // Or whichever case first reached a page would pay for its fault.
      node.store().pool.keep_pages();
      std::ranges::fill(node.store().pool.bytes(), 0);
      send(ends[1], node.url().data(), node.url().size(), 0);
      recv(ends[1], url.data(), url.size(), 0);
    }));
  }
  close(ends[1]);
  if (recv(ends[0], url.data(), url.size() - 1, 0) <= 0) posix::fail("the memory node did not start");
  return url.data();
}

}  // namespace farseal::bench
