// The launcher's threads for a guest's calls on the shared folders. There is one for each call that can be in
// flight, so a slow call holds up no other.
#pragma once

#include <thread>

#include "base/posix/flag.h"
#include "cli/native/share_operations.h"

namespace farseal::cli {

// Throws if it cannot be shared.
Share open_share(const char* folder, const char* place, bool is_read_only);

class ShareServer {
 public:
  // The guest mounts the shares in this order. Throws on failure.
  ShareServer(launch::ShareChannel& channel, const posix::Flag& doorbell, std::vector<Share> shares);
  // Waits for the calls in progress, and then gives up the guest's files and locks.
  ~ShareServer();

 private:
  void serve();
  void stop();

  launch::ShareChannel& channel_;
  const posix::Flag& doorbell_;
  ShareOperations operations_;
  posix::Flag closing_;
  posix::Descriptor events_;
  std::vector<std::thread> threads_;
};

}  // namespace farseal::cli
