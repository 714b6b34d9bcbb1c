#pragma once

#include "bench/child.h"
#include "memnode/daemon.h"

namespace farseal::bench {

// Returns its URL. It ends with this process.
inline std::string fork_memory_node(u64 pool_bytes) {
  const posix::Descriptor child = start_child([&](int socket) {
    memnode::Daemon node({"tcp://127.0.0.1:0", pool_bytes});
    // Or whichever case first reached a page would pay for its fault.
    node.store().pool.keep_pages();
    std::ranges::fill(node.store().pool.bytes(), 0);
    posix::checked(send(socket, node.url().data(), node.url().size(), MSG_NOSIGNAL), "name the memory node");
    for (;;) pause();
  });
  std::array<char, 128> url{};
  if (recv(child.get(), url.data(), url.size() - 1, 0) <= 0) posix::fail("the memory node did not start");
  return url.data();
}

}  // namespace farseal::bench
