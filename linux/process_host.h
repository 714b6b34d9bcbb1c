// The pager's host in a Linux process. There are no accessed or dirty bits, only write-protect faults.
#pragma once

#include "linux/frame_pool.h"
#include "linux/userfault.h"

namespace farseal::linux_host {

class ProcessHost final : public dilos::Host {
 public:
  void provide_frames(Platform& platform, size_t count) { frames_.provide(platform, count); }
  Userfault& userfault() { return userfault_; }

  // True on a thread that is reading a far page in order to evict it, where a fault could never be served.
  static bool is_copying_victim();

  dilos::Frame take_frame() override { return frames_.take(); }
  void release_frame(dilos::Frame frame) override { frames_.release(frame); }
  void install(dilos::PageNumber page, dilos::Frame frame, bool writing) override;
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  void allow_writes(dilos::PageNumber page) override { userfault_.allow_writes(page); }
  bool take_accessed(dilos::PageNumber /*page*/) override { return false; }
  void detach(std::span<dilos::Victim> victims) override;
  bool flushed() override { return true; }
  void drop(std::span<const dilos::PageNumber> pages) override { userfault_.drop(pages); }

 private:
  Userfault userfault_;
  FramePool frames_;
};

}  // namespace farseal::linux_host
