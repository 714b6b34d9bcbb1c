// What `farseal run` needs of the kernel, and what newer kernels add to Debian 12's headers.
#pragma once

#include "base/posix/descriptor.h"
#include "linux/kernel_additions.h"
#include "linux/pin_test.h"

namespace farseal::run {

using linux_host::advice_dontneed_locked;
using linux_host::advice_guard_install;
using linux_host::empties_memory;
using linux_host::move_feature;
using linux_host::move_ioctl;
using linux_host::MoveRequest;
using linux_host::new_userfaultfd_ioctl;

struct ScanRequest {
  u64 size;
  u64 flags;
  u64 start;
  u64 end;
  u64 walk_end;
  u64 regions;
  u64 most_regions;
  u64 most_pages;
  u64 inverted;
  u64 all_of;
  u64 any_of;
  u64 returned;
};
inline constexpr u32 scan_ioctl = _IOWR('f', 16, ScanRequest);  // PAGEMAP_SCAN, from Linux 6.7

inline constexpr u32 advice_populate_write = 23;
inline constexpr u32 mseal_call = 462;

struct Kernel {
  // Throws a message that names the fix.
  static Kernel probe();

  // Older kernels' test for pins passes over a huge page whose first part has been evicted.
  bool forbids_huge_pages() const { return !can_move || linux_host::linux_is_older_than(6, 12); }

  u64 features = 0;
  bool can_move = false;              // from Linux 6.8
  bool can_drop_in_one_call = false;  // and with one TLB flush, from Linux 6.13
  posix::Descriptor device;  // /dev/userfaultfd if we have it, for programs that have dropped their privilege
  int device_error = 0;
  mutable linux_host::PinTest pin_test;
};

}  // namespace farseal::run
