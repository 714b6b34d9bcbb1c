// UFFDIO_MOVE refuses a page that the kernel has pinned, but not one that it holds by a plain reference.
// Direct reads from NFS and Ceph write through such references, as do a FUSE daemon's requests, kernel TLS
// and a few drivers. Descriptors travel and overlays hide their layers, so this looks at the whole machine.
#pragma once

#include <array>

#include "base/posix/descriptor.h"

namespace farseal::linux_host {

// For one thread at a time.
class UnpinnedHolders {
 public:
  UnpinnedHolders();

  // False only if the machine is seen to have none just now. Safe in a signal handler.
  bool may_exist();

 private:
  posix::Descriptor event_counter_;  // of devices and modules that came or went
  std::array<char, 24> events_at_last_look_{};
  bool were_seen_ = true;
};

}  // namespace farseal::linux_host
