// What the pager knows of one far page.
#pragma once

#include <atomic>

#include "dilos/eviction/policy.h"
#include "dilos/host.h"
#include "secure_path/key_ring.h"

namespace farseal::dilos {

//   empty ---+                    +-> clean --+
//            +-> locked (fetch) --+     |     +-> locked (evict) -> remote, or empty if never written
//   remote --+                    +-> dirty --+
enum class PageState : u8 {
  empty,  // reads as zeros
  remote,
  clean,
  dirty,   // writable, so it may have changed
  locked,  // on its way from one of the others to the next
};

using Slot = u32;
inline constexpr Slot no_slot = 0;

// Only `has_tag` bears on the bytes that a program sees. The other marks guide predictions and eviction.
enum Mark : u16 {
  has_tag = 1,  // the page came as zeros, or its cell holds the MAC of what its sealed copy opens to

  prefetched = 2,  // and has shown no sign of use yet
  hinted = 4,
  probed = 8,  // the prefetcher waits to see whether the page is wanted

  awaits_write = 16,    // the page came for reading, and the predictor will learn whether it was written
  beside_write = 32,    // it came along with a page that was wanted for writing
  last_read_only = 64,  // when it last came for reading, it was only read
  last_written = 128,

  ends_trail = 256,  // the prefetcher followed a trail as far as this page

  forwarded = 512,  // the side table's own: this is no entry, but says where the page's is

  // A write filled the page, and it has never been chosen to leave. See remote_reserve.h.
  keepable = 1024,
};

// Whoever swaps the state to `locked` owns `epoch`, `slot` and `link` until unlock().
struct PageEntry {
  std::atomic<PageState> state;
  u8 epoch;  // of the sealed copy
  std::atomic<u16> marks;
  Slot slot;  // where the sealed copy is, if there is one
  // While the page is local, its cell. While it is remote, how far away the page is that left next after it.
  std::atomic<u32> link;
  std::atomic<u32> history;  // when it last came or left: see PageClock

  bool try_lock(PageState expected) {
    return state.compare_exchange_strong(expected, PageState::locked, std::memory_order_acquire);
  }
  void unlock(PageState next) { state.store(next, std::memory_order_release); }
  PageState glance() const { return state.load(std::memory_order_relaxed); }

  CellNumber cell() const { return link.load(std::memory_order_relaxed); }
  void set_link(u32 value) { link.store(value, std::memory_order_relaxed); }
  i32 trail() const { return static_cast<i32>(link.load(std::memory_order_relaxed)); }

  bool has(unsigned mark) const { return (marks.load(std::memory_order_relaxed) & mark) != 0; }
  void set(unsigned mark) { marks.fetch_or(mark, std::memory_order_relaxed); }
  // Clears marks, and says whether any was set.
  bool take(unsigned mark) {
    return has(mark) && (marks.fetch_and(~mark, std::memory_order_relaxed) & mark) != 0;
  }
};
static_assert(sizeof(PageEntry) == 16 && fabric::max_keys <= 256);

constexpr bool is_resident(PageState state) { return state == PageState::clean || state == PageState::dirty; }

}  // namespace farseal::dilos
