// The authority on each far page.
#pragma once

#include <atomic>

#include "base/sparse_array.h"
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
  dirty,
  locked,  // on its way from one of the others to the next
};

using Slot = u32;
inline constexpr Slot no_slot = 0;

// Whoever swaps the state to `locked` owns the other fields until unlock().
struct PageEntry {
  std::atomic<PageState> state;
  secure::Epoch epoch;  // of the sealed copy
  Slot slot;            // where the sealed copy is, if there is one
  u32 cell;             // in the resident set, while the page is local
  u32 evicted_at;       // the pager's count of evictions then

  bool try_lock(PageState expected) {
    return state.compare_exchange_strong(expected, PageState::locked, std::memory_order_acquire);
  }
  void unlock(PageState next) { state.store(next, std::memory_order_release); }
};
static_assert(sizeof(PageEntry) == 16, "with the tweaks, metadata must stay under 1% of the far size");

constexpr bool is_resident(PageState state) { return state == PageState::clean || state == PageState::dirty; }

using SideTable = SparseArray<PageEntry, page_number_bits + space_number_bits>;

}  // namespace farseal::dilos
