// userfaultfd in its SIGBUS mode: a fault becomes a signal on the faulting thread, which needs no privilege
// and no trip to another core.
#pragma once

#include <atomic>
#include <thread>

#include "dilos/host.h"
#include "posix/descriptor.h"

namespace farseal::linux_host {

// Setting up throws. The rest is safe in a signal handler, and stops the program if it fails.
class Userfault {
 public:
  Userfault();
  ~Userfault();

  void watch(std::span<u8> range);

  void install(dilos::PageNumber first, const u8* contents, bool writable, size_t count = 1);
  void allow_writes(dilos::PageNumber page);
  // Both take at most dilos::max_batch pages, sorted.
  void forbid_writes(std::span<const dilos::PageNumber> pages);
  void drop(std::span<const dilos::PageNumber> pages);

 private:
  void set_protection(u64 address, u64 bytes, u64 mode);
  void keep_open();

  posix::Descriptor file_;
  posix::Descriptor own_process_;
  std::atomic<bool> can_drop_in_one_call_{true};
  std::atomic<u32> keeper_ready_{0};
  std::atomic<u32> closing_{0};
  std::thread keeper_;
};

}  // namespace farseal::linux_host
