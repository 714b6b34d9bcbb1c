// What newer kernels add to userfaultfd and madvise() in Debian 12's headers.
#pragma once

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/bytes.h"

namespace farseal::linux_host {

// UFFDIO_MOVE, from Linux 6.8.
struct MoveRequest {
  u64 destination;
  u64 source;
  u64 bytes;
  u64 mode;
  i64 moved;
};
inline constexpr u64 move_feature = 1 << 16;
inline constexpr u64 move_ioctl = _IOWR(UFFDIO, 0x05, MoveRequest);

inline constexpr u64 new_userfaultfd_ioctl = _IO(UFFDIO, 0x00);  // on /dev/userfaultfd

inline constexpr u32 advice_dontneed_locked = 24;
inline constexpr u32 advice_guard_install = 102;

constexpr bool empties_memory(u32 advice) {
  return advice == MADV_DONTNEED || advice == MADV_FREE || advice == advice_dontneed_locked;
}

}  // namespace farseal::linux_host
