// Pages that must not be evicted just now, such as that of a futex on which a thread sleeps.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <atomic>

#include "linux/page_range.h"
#include "posix/raw_syscall.h"

namespace farseal::linux_host {

// Any thread may call, without a lock. Pages share counts, so a few are held for no reason.
class HeldPages {
 public:
  // Once this returns, the page stays from whenever it is next resident.
  void hold(PageNumber page) {
    ++count_of(page);
    const u32 seen = evictions_;
    while (seen % 2 == 1 && evictions_ == seen) posix::raw_syscall(SYS_sched_yield);
  }
  void release(PageNumber page) { --count_of(page); }

  // An evictor asks is_held() and takes its pages away between these two.
  void begin_eviction() { ++evictions_; }
  void end_eviction() { ++evictions_; }
  bool is_held(PageNumber page) { return count_of(page) != 0; }

 private:
  static constexpr u64 prime = 4093;  // so that pages a power of two apart differ

  std::atomic<u32>& count_of(PageNumber page) { return counts_[page % prime]; }

  std::atomic<u32> evictions_{0};  // odd during one
  std::array<std::atomic<u32>, prime> counts_{};
};

}  // namespace farseal::linux_host
