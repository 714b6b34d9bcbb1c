// Says which batches of evictions need a TLB flush.
//
// On hardware they all do. An emulator's flush is dear, since it also forgets where its translated code is,
// and it never speculates. So one emulated core holds a page in its TLB only if the page's accessed bit has
// been set at some time since the last flush. The pager clears that bit long before it evicts the page, and a
// few flushes for each lap, or cap's worth of evictions, are enough.
#pragma once

#include <utility>

#include "unikernel/memory/page_table.h"

namespace farseal::kernel {

class FlushSchedule {
 public:
  // Every batch is flushed until this is called.
  void flush_seldom(u64 local_pages) { evictions_per_flush_ = local_pages / flushes_per_lap; }

  // For Mapping::stamp, as an accessed bit is cleared. The stamps repeat, which only brings a flush forward.
  u64 stamp() const { return flushes_ << Mapping::stamp_shift & Mapping::stamp; }

  void note_eviction(Mapping mapping) {
    ++evictions_;
    is_needed_ |= mapping.has(Mapping::accessed) || (mapping.bits & Mapping::stamp) == stamp();
  }
  void require_flush() { is_needed_ = true; }

  // After a batch. The caller must flush if it is true.
  bool take_flush() {
    if (!std::exchange(is_needed_, false) && evictions_ < evictions_per_flush_) return false;
    evictions_ = 0;
    ++flushes_;
    return true;
  }

 private:
  // A page that stays in the TLB does not get its accessed bit set again, and would look idle.
  static constexpr u64 flushes_per_lap = 8;

  u64 evictions_per_flush_ = 0;
  u64 evictions_ = 0;
  u64 flushes_ = 0;
  bool is_needed_ = false;
};

}  // namespace farseal::kernel
