// The pager's host in a Linux process. There are no accessed or dirty bits, only write-protect faults.
#pragma once

#include <map>

#include "base/patience.h"
#include "linux/fork/origin.h"
#include "linux/frame_pool.h"
#include "linux/grace_period.h"
#include "linux/own_memory.h"
#include "linux/watcher.h"
#include "linux/writer_threads.h"

namespace farseal::linux_host {

// Where faults arrive as messages, one thread at a time may use the host and its pager.
class ProcessHost final : public dilos::Host {
 public:
  // Pages from here on are in no mapping. Whatever is installed there goes to `unmapped_pages`.
  static constexpr PageNumber first_unmapped_page = u64{1} << dilos::page_number_bits;

  // A child of fork() has an origin, which gives empty pages their bytes.
  ProcessHost(Platform& platform, Watcher& watcher, Origin* origin, const dilos::Counters& counters);
  void provide_frames(Platform& platform, size_t count) { frames_.provide(platform, count); }

  dilos::Frame take_frame(size_t share) override { return frames_.take(share); }
  void release_frame(dilos::Frame frame) override { frames_.release(frame); }
  void fill(PageNumber page, dilos::Frame frame) override;
  void install(PageNumber page, dilos::Frame frame, bool writable) override;
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  void install_zeros(PageNumber first, u64 count, bool writable) override;
  void allow_writes(PageNumber first, u64 count) override;
  bool tag_pages(PageNumber first, const secure::PageMac& mac, std::span<secure::Block> tags) override;
  bool is_off_limits(PageNumber page) override {
    return watcher_.messages() != nullptr && watcher_.messages()->is_changing(page);
  }
  void detach(std::span<dilos::Victim> victims, size_t share) override;
  bool passes_on(std::span<const dilos::Victim> victims) override;
  bool flushed() override {
    watcher_.finish_drops();
    return true;
  }
  // The caller of Pager::discard() unmaps the pages itself if they are no longer far, or faults arrive as
  // messages.
  void drop(std::span<const PageNumber> pages) override;

  // For Fault::zeros.
  dilos::PageSpan zeros_in(PageRange far) const {
    return origin_ == nullptr ? dilos::PageSpan{far.first, far.end} : dilos::PageSpan{};
  }
  // The program has given this resident page to madvise(). It may lose its bytes or be written without a
  // fault.
  void doubt(PageNumber page) { doubted_[page] = grace_.next(); }
  const std::pmr::map<PageNumber, u64>& doubted() const { return doubted_; }
  // For a resident page on which a thread has found nothing.
  void replace_if_missing(PageNumber page);
  // Whether every page of the last batch had to stay.
  bool is_stuck() const { return is_stuck_; }
  const OwnMemory& own_memory() const { return own_memory_; }

  WriterThreads* writer = nullptr;
  u8* unmapped_pages = nullptr;
  bool keeps_dirty_pages = false;  // during a fork
  bool has_forked = false;
  bool must_evict_all = false;

 private:
  void put(PageRange range, const u8* contents, bool writable);
  template <typename Call>
  void apply(PageRange range, const char* action, Call call);
  void examine_doubted(std::span<dilos::Victim> victims);
  void check_progress(std::span<const dilos::Victim> victims);

  Watcher& watcher_;
  Origin* origin_;
  const dilos::Counters& counters_;
  FramePool frames_;
  OwnMemory own_memory_;
  Patience patience_;
  bool is_stuck_ = false;

  GracePeriod grace_;
  OwnHeap heap_;
  std::pmr::map<PageNumber, u64> doubted_{heap_.get()};  // with the period by whose end the madvise() is over
};

}  // namespace farseal::linux_host
