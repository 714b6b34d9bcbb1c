// Which frame holds each page, for workers that use pages where they lie. A pin stands in for the TLB: an
// evicted page's frame is neither sealed nor reused while a worker is still using it.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/spin_lock.h"
#include "dilos/host.h"

namespace farseal::bench {

class FrameTable final : public dilos::Host {
 public:
  FrameTable(Platform& platform, size_t pages, size_t frames, size_t workers);

  // The page's bytes, which stay until unpin(); or null if the worker must fault. A worker has one pin.
  u8* pin(size_t worker, dilos::PageNumber page, bool writing) {
    // This store and the load are ordered, as are detach()'s and flushed()'s, so one side sees the other.
    if (is_shared_) pins_[worker].page = page;
    const u32 entry = entries_[page];
    if (entry != 0 && (!writing || (entry & writable) != 0)) return frame(entry & ~writable).data;
    unpin(worker);
    return nullptr;
  }
  void unpin(size_t worker) { pins_[worker].page.store(no_page, std::memory_order_release); }

  dilos::Frame take_frame(size_t share) override;
  void release_frame(dilos::Frame frame) override;
  void install(dilos::PageNumber page, dilos::Frame frame, bool writing) override;
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  void allow_writes(dilos::PageNumber first, u64 count) override;
  void detach(std::span<dilos::Victim> victims, size_t share) override;
  bool flushed() override;
  void drop(std::span<const dilos::PageNumber> pages) override;

 private:
  static constexpr u32 writable = 1U << 31;
  static constexpr dilos::PageNumber no_page = ~u64{0};

  struct alignas(cache_line_bytes) Pin {
    std::atomic<dilos::PageNumber> page{no_page};
  };

  dilos::Frame frame(u32 number) const { return frames_.at((number - 1) * page_bytes); }
  u32 number_of(dilos::Frame frame) const { return (frame.data - frames_.data) / page_bytes + 1; }
  dilos::Frame unmap(dilos::PageNumber page);
  std::optional<Locked> lock_free_frames();

  Platform& platform_;
  bool is_shared_;  // one worker pays for no lock or fence
  DmaBuffer frames_;
  std::vector<std::atomic<u32>> entries_;  // a frame's number, from 1, and `writable`
  std::vector<Pin> pins_;

  alignas(cache_line_bytes) SpinLock free_lock_;
  std::vector<u32> free_frames_;
  std::span<const dilos::Victim> leaving_;
};

}  // namespace farseal::bench
