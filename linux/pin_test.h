// For pages that cannot leave by UFFDIO_MOVE: finds those that are pinned, above all as io_uring's buffers.
// Other holders mark a page dirty when they let go, which cancels its eviction. io_uring and 9p over virtio
// do not, so what they wrote after the evictor's copy would be lost.
#pragma once

#include <array>
#include <optional>

#include "linux/page_range.h"

namespace farseal::linux_host {

// For one thread at a time. Safe in a signal handler.
class PinTest {
 public:
  // Whether the process has ever shown a sign of either, or /proc cannot be read just now.
  bool is_needed();
  // Whether the process may call mbind(). If not, this stops one that is known to need the test.
  bool is_allowed() const;
  // Whether any of these write-protected pages is pinned. It is slow, since it has Linux migrate them. Where
  // it is not allowed, it finds none.
  static bool finds_a_pin(PageRange range);

 private:
  bool is_needed_ = false;
  std::array<std::optional<u64>, 2>
      sizes_;  // of mapped and of pinned memory, when we last looked for an io_uring
};

}  // namespace farseal::linux_host
