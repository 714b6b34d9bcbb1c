// A host whose addresses cannot be dereferenced and whose flushes take time, and a pager on it.
#pragma once

#include <map>

#include "dilos/pager.h"
#include "tests/native/core/test_rig.h"

namespace farseal::test {

using dilos::Fault;
using dilos::Frame;
using dilos::PageNumber;

inline constexpr size_t local_pages = dilos::smallest_local_bytes / page_bytes;
inline constexpr PageNumber base = 0x7'0000'0000;

class DistantHost final : public dilos::Host {
 public:
  struct Mapped {
    Frame frame;
    bool writable;
  };

  explicit DistantHost(Platform& platform) {
    for (size_t count = 0; count < local_pages; ++count)
      free_frames.push_back(platform.allocate_dma(page_bytes));
  }

  Frame take_frame(size_t /*share*/) override {
    if (free_frames.empty()) throw std::logic_error("the pager broke its cap");
    const Frame frame = free_frames.back();
    free_frames.pop_back();
    return frame;
  }
  void release_frame(Frame frame) override {
    std::fill_n(frame.data, page_bytes, 0xee);
    free_frames.push_back(frame);
  }
  void install(PageNumber page, Frame frame, bool writing) override {
    if (!mapped.emplace(page, Mapped{frame, writing}).second) throw std::logic_error("installed twice");
  }
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override {
    for (const dilos::Arrival& arrival : arrivals) install(arrival.page, arrival.frame, arrival.writable);
  }
  void allow_writes(PageNumber first, u64 count) override {
    for (PageNumber page = first; page < first + count; ++page) mapped.at(page).writable = true;
  }

  bool must_stay(PageNumber page) override { return page < held_below; }
  // The victims stay in use until the flush, as they would through another CPU's TLB.
  void detach(std::span<dilos::Victim> victims, size_t /*share*/) override {
    detaching = victims;
    polls_until_flush = 5;
  }
  bool flushed() override {
    if (--polls_until_flush > 0) return false;
    for (dilos::Victim& victim : detaching) {
      victim.contents = mapped.extract(victim.page).mapped().frame;
      if (!victim.dirty) release_frame(victim.contents);
    }
    return true;
  }
  void drop(std::span<const PageNumber> pages) override {
    for (const PageNumber page : pages) release_frame(mapped.extract(page).mapped().frame);
  }

  std::map<PageNumber, Mapped> mapped;
  std::vector<Frame> free_frames;
  std::span<dilos::Victim> detaching;
  int polls_until_flush = 0;
  PageNumber held_below = 0;
};

// Gives the page's last word.
inline u64& touch(DistantHost& host, dilos::Pager& pager, PageNumber page, bool writing) {
  while (!host.mapped.contains(page) || (writing && !host.mapped.at(page).writable)) {
    Fault fault{.page = page, .writing = writing, .may_prefetch = true};
    if (!pager.begin(fault)) pager.busy_wait(fault);
  }
  return reinterpret_cast<u64*>(host.mapped.at(page).frame.data)[page_bytes / sizeof(u64) - 1];
}

struct AddressSpace {
  explicit AddressSpace(dilos::PagerSettings settings = {.route = {secure::Crypto::rnic}},
                        size_t pool_bytes = 8 * mib)
      : rig(pool_bytes), pager(rig, host, rig, with_cap(settings), counters) {}

  static dilos::PagerSettings with_cap(dilos::PagerSettings settings) {
    settings.local_bytes = dilos::smallest_local_bytes;
    return settings;
  }

  u64& word(PageNumber page, bool writing) { return touch(host, pager, page, writing); }
  u64 read(PageNumber page) { return word(page, false); }
  void write(PageNumber page, u64 value) { word(page, true) = value; }
  void fill(size_t count, u64 generation = 1) {
    for (PageNumber page = 0; page < count; ++page) write(base + page, page + generation);
  }

  TestRig rig;
  DistantHost host{rig};
  dilos::Counters counters;
  dilos::Pager pager;
  struct OnlyThread : dilos::Exclusive {
  } only_thread;
};

}  // namespace farseal::test
