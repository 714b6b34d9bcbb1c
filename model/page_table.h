// The pager's host in virtual time: a page table with accessed and dirty bits, as in the unikernel, over
// frames of one word.
#pragma once

#include <vector>

#include "dilos/host.h"
#include "model/token_cipher.h"

namespace farseal::model {

class PageTable final : public dilos::Host {
 public:
  struct Entry {
    u64 waiters = 0;  // a bit for each core that has faulted on the page since it left
    dilos::Frame frame;
    bool is_accessed = false;
    bool is_dirty = false;
    bool is_untouched = false;
  };

  PageTable(Platform& platform, Timeline& timeline, const Costs& costs, size_t pages, size_t frames)
      : timeline_(timeline), costs_(costs), entries_(pages) {
    const DmaBuffer words = platform.allocate_dma(frames * sizeof(u64));
    for (size_t number = 0; number < frames; ++number) free_frames_.push_back(words.at(number * sizeof(u64)));
  }

  size_t size() const { return entries_.size(); }
  Entry& operator[](dilos::PageNumber page) { return entries_[page]; }

  dilos::Frame take_frame(size_t /*share*/) override {
    timeline_.work(costs_.fetch);
    const dilos::Frame frame = free_frames_.back();
    free_frames_.pop_back();
    return frame;
  }
  void release_frame(dilos::Frame frame) override { free_frames_.push_back(frame); }
  void fill(dilos::PageNumber /*page*/, dilos::Frame frame) override { word_at(frame.data) = 0; }

  void install(dilos::PageNumber page, dilos::Frame frame, bool writable) override {
    map(page, {.frame = frame, .is_dirty = writable, .is_untouched = true});
  }
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override {
    for (const dilos::Arrival& arrival : arrivals)
      map(arrival.page, {.frame = arrival.frame, .is_untouched = true});
  }
  void allow_writes(dilos::PageNumber /*first*/, u64 /*count*/) override {}  // no page is write-protected
  bool take_accessed(dilos::PageNumber page) override {
    return std::exchange(entries_[page].is_accessed, false);
  }

  void detach(std::span<dilos::Victim> victims, size_t /*share*/) override {
    for (dilos::Victim& victim : victims) {
      Entry& entry = entries_[victim.page];
      victim.dirty |= entry.is_dirty;
      victim.contents = std::exchange(entry.frame, {});
      if (!victim.dirty) release_frame(victim.contents);
    }
    // Here, because nearly all of that work is done for one batch at a time.
    timeline_.work(victims.size() * costs_.evict);
  }
  bool flushed() override { return true; }
  void drop(std::span<const dilos::PageNumber> pages) override {
    for (const dilos::PageNumber page : pages) release_frame(std::exchange(entries_[page].frame, {}));
  }

 private:
  void map(dilos::PageNumber page, const Entry& entry) {
    for (u64 waiters = std::exchange(entries_[page], entry).waiters; waiters != 0; waiters &= waiters - 1)
      timeline_.notify(std::countr_zero(waiters));
  }

  Timeline& timeline_;
  const Costs& costs_;
  std::vector<Entry> entries_;
  std::vector<dilos::Frame> free_frames_;
};

}  // namespace farseal::model
