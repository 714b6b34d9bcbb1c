// Time as the number of pages that have come into local memory, which is what ages a page.
#pragma once

#include <algorithm>
#include <bit>

#include "dilos/side_table.h"

namespace farseal::dilos {

// A page's history has a time in its upper 24 bits, and the eviction policy's note in the rest. Times repeat
// after no fewer than 128 caps' worth of pages, which can only mislead a prediction.
class PageClock {
 public:
  explicit PageClock(u32 capacity) { fit_to(capacity); }

  u64 now() const { return pages_.load(std::memory_order_relaxed); }
  // These two are for one thread at a time.
  void advance(u64 pages) {
    ticks_.store(ticks() + static_cast<u32>(((now() + pages) >> shift()) - (now() >> shift())),
                 std::memory_order_relaxed);
    pages_.store(now() + pages, std::memory_order_relaxed);
  }
  void fit_to(u32 capacity) { shift_.store(std::bit_width(capacity >> 17), std::memory_order_relaxed); }

  void stamp(PageEntry& entry, u8 note = 0) const {
    entry.history.store(ticks() << note_bits | note, std::memory_order_relaxed);
  }
  u64 age_of(const PageEntry& entry) const {
    const u32 then = entry.history.load(std::memory_order_relaxed) >> note_bits;
    return u64{(ticks() - then) << note_bits >> note_bits} << shift();
  }
  static u8 note_of(const PageEntry& entry) {
    return static_cast<u8>(entry.history.load(std::memory_order_relaxed));
  }

 private:
  static constexpr unsigned note_bits = 8;

  u32 ticks() const { return ticks_.load(std::memory_order_relaxed); }
  unsigned shift() const { return shift_.load(std::memory_order_relaxed); }

  std::atomic<unsigned> shift_;  // a tick is 2^shift pages
  std::atomic<u32> ticks_{0};
  std::atomic<u64> pages_{0};
};

}  // namespace farseal::dilos
