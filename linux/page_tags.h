#pragma once

#include <sys/syscall.h>

#include "base/posix/raw_syscall.h"
#include "dilos/host.h"

namespace farseal::linux_host {

// As dilos::Host::tag_pages(), through a process's /proc/PID/mem. That never waits for a page, but fails.
inline bool tag_pages_in(int memory, dilos::PageNumber first, const secure::PageMac& mac,
                         std::span<secure::Block> tags) {
  std::array<u8, page_bytes> contents;  // NOLINT: read below
  for (secure::Block& tag : tags) {
    if (posix::raw_syscall(SYS_pread64, memory, contents.data(), page_bytes, dilos::address_of(first++)) !=
        page_bytes)
      return false;
    tag = mac.tag(contents.data());
  }
  return true;
}

}  // namespace farseal::linux_host
