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
  ShareServer(launch::ShareChannel& channel, const posix::Flag& doorbell, std::span<const u8> guest_ram,
              std::vector<Share> shares);
  // The guest must have ended. Waits for the calls in progress, writes the pages that the guest left
  // unwritten, and only then gives up its files and locks.
  ~ShareServer();

 private:
  void serve();
  void stop();
  void write_what_is_left();

  launch::ShareChannel& channel_;
  const posix::Flag& doorbell_;
  std::span<const u8> guest_ram_;
  ShareOperations operations_;
  posix::Flag closing_;
  posix::Descriptor events_;
  std::vector<std::thread> threads_;
};

}  // namespace farseal::cli
