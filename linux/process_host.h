// The pager's host in a Linux process.
//
// Linux owns the real frames. Ours are buffers that a page passes through: UFFDIO_COPY takes it from one, and
// eviction copies it into one. There are no accessed or dirty bits, only write-protect faults.
#pragma once

#include <vector>

#include "base/spin_lock.h"
#include "linux/userfault.h"

namespace farseal::linux_host {

class ProcessHost final : public dilos::Host {
 public:
  void provide_frames(Platform& platform, size_t count);
  Userfault& userfault() { return userfault_; }

  // True on a thread that is reading a far page in order to evict it, where a fault could never be served.
  static bool is_copying_victim();

  dilos::Frame take_frame() override;
  void release_frame(dilos::Frame frame) override;
  void install(dilos::PageNumber page, dilos::Frame frame, bool writing) override;
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  void allow_writes(dilos::PageNumber page) override { userfault_.allow_writes(page); }
  bool take_accessed(dilos::PageNumber /*page*/) override { return false; }
  void detach(std::span<dilos::Victim> victims) override;
  bool flushed() override { return true; }
  void drop(std::span<const dilos::PageNumber> pages) override { userfault_.drop(pages); }

 private:
  Userfault userfault_;
  SpinLock frames_lock_;
  DmaBuffer frames_;
  // A bit for each. The lowest is taken first, which stays in the cache and gives prefetches neighbouring
  // frames.
  std::vector<u64> free_frames_;
};

}  // namespace farseal::linux_host
