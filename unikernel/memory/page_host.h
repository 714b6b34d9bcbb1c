// The kernel as the pager's host. Frames are mapped where the RNIC or the CPU's engine filled them, and
// written back from there too.
#pragma once

#include <array>

#include "dilos/host.h"
#include "unikernel/memory/flush_schedule.h"
#include "unikernel/memory/locking.h"

namespace farseal::kernel {

class PageHost final : public dilos::Host {
 public:
  // Once the cores have started.
  void fit_to(u64 local_pages);

  dilos::Frame take_frame(size_t share) override;
  void release_frame(dilos::Frame frame) override;
  void install(dilos::PageNumber page, dilos::Frame frame, bool writing) override;
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  // install() never write-protects: the dirty bit tells us.
  void allow_writes(dilos::PageNumber /*first*/, u64 /*count*/) override {}
  bool take_accessed(dilos::PageNumber page) override;
  bool must_stay(dilos::PageNumber page) override { return is_page_locked(page); }
  void detach(std::span<dilos::Victim> victims, size_t share) override;
  bool flushed() override;
  void drop(std::span<const dilos::PageNumber> pages) override;

 private:
  // The pager has one batch evicted at a time.
  FlushSchedule flush_schedule_;
  u64 shootdown_ = 0;
  std::span<dilos::Victim> leaving_;
};

}  // namespace farseal::kernel
