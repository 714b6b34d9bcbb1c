// A pager on a host whose pages are all in memory, for counting faults. Transfers finish at once, unsealed.
#pragma once

#include <numeric>
#include <random>

#include "dilos/pager.h"
#include "fabric/rnic/mapped_link.h"
#include "tests/native/core/test_rig.h"

namespace farseal::test {

class CountedMachine final : public dilos::Host {
 public:
  static constexpr size_t local_pages = 1024;
  static constexpr size_t far_pages = 5 * local_pages;

  explicit CountedMachine(dilos::PrefetchPolicy prefetch = dilos::PrefetchPolicy::none,
                          bool has_accessed_bits = false)
      : has_accessed_bits_(has_accessed_bits) {
    for (size_t count = 0; count < local_pages; ++count)
      free_frames_.push_back(rig_.allocate_dma(page_bytes));
    const dilos::PagerSettings settings{
        .local_bytes = local_pages * page_bytes, .route = {}, .prefetch = prefetch};
    rig_.clock_step_ns = 1;
    pager.emplace(rig_, *this, link_, settings, counters);
  }

  u64* words(u64 page, bool writing) {
    Page& mapped = pages_.at(page);
    while (mapped.frame.data == nullptr || (writing && !mapped.writable)) {
      dilos::Fault fault{.page = page, .writing = writing, .may_prefetch = true, .zeros = zeros};
      if (!pager->begin(fault)) pager->busy_wait(fault);
    }
    mapped.accessed = true;
    return reinterpret_cast<u64*>(mapped.frame.data);
  }
  void write(u64 page) { *words(page, true) = pages_[page].value = ++writes_; }
  void read(u64 page) {
    if (*words(page, false) != pages_[page].value) throw std::logic_error("read a wrong word");
  }
  // Leaves every page remote.
  void write_all_out() {
    for (u64 page = 0; page < far_pages; ++page) write(page);
    pager->evict_all();
  }
  u64 misses() const { return counters.fetches.get() - counters.prefetches.get(); }

  dilos::Counters counters;
  std::optional<dilos::Pager> pager;
  dilos::PageSpan zeros;
  dilos::PageSpan off_limits;

 private:
  struct Page {
    dilos::Frame frame;
    u64 value = 0;
    bool writable = false;
    bool accessed = false;
  };

  dilos::Frame take_frame(size_t /*share*/) override {
    const dilos::Frame frame = free_frames_.at(free_frames_.size() - 1);
    free_frames_.pop_back();
    return frame;
  }
  void release_frame(dilos::Frame frame) override { free_frames_.push_back(frame); }
  void install(u64 page, dilos::Frame frame, bool writable) override {
    pages_.at(page) = {frame, pages_.at(page).value, writable, true};
  }
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override {
    for (const dilos::Arrival& each : arrivals)
      pages_.at(each.page) = {each.frame, pages_[each.page].value, each.writable};
  }
  void allow_writes(u64 first, u64 count) override {
    for (Page& page : std::span(pages_).subspan(first, count)) page.writable = true;
  }
  bool tag_pages(u64 first, const secure::PageMac& mac, std::span<secure::Block> tags) override {
    for (secure::Block& tag : tags) tag = mac.tag(pages_[first++].frame.data);
    return true;
  }
  bool take_accessed(u64 page) override {
    return has_accessed_bits_ && std::exchange(pages_[page].accessed, false);
  }
  bool is_off_limits(u64 page) override { return off_limits.contains(page); }
  void detach(std::span<dilos::Victim> victims, size_t /*share*/) override {
    for (dilos::Victim& victim : victims) {
      victim.contents = std::exchange(pages_[victim.page].frame, {});
      if (!victim.dirty) release_frame(victim.contents);
    }
  }
  bool flushed() override { return true; }
  void drop(std::span<const u64> pages) override {
    for (const u64 page : pages) release_frame(std::exchange(pages_[page], {}).frame);
  }

  bool has_accessed_bits_;
  TestRig rig_{far_pages * secure::sealed_bytes};
  fabric::MappedLink link_{rig_.local.bytes(), rig_.pool};
  std::vector<Page> pages_{far_pages};
  std::vector<dilos::Frame> free_frames_;
  u64 writes_ = 0;
};

inline std::vector<u64> shuffled_pages(u64 seed = 1) {
  std::vector<u64> pages(CountedMachine::far_pages);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937_64(seed));
  return pages;
}

}  // namespace farseal::test
