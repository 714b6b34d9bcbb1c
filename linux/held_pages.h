// Pages that must not be evicted just now, such as that of a futex on which a thread sleeps.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <atomic>

#include "base/posix/raw_syscall.h"
#include "linux/page_range.h"

namespace farseal::linux_host {

// Any thread may call, without a lock. With thousands of pages held at once, others are held for no reason.
class HeldPages {
 public:
  // Once this returns, the page stays from whenever it is next resident.
  void hold(PageNumber page) {
    was_used_ = true;
    add(page);
    const u32 seen = evictions_;
    while (seen % 2 == 1 && evictions_ == seen) posix::raw_syscall(SYS_sched_yield);
  }

  void release(PageNumber page) {
    Bucket& bucket = bucket_of(page);
    for (std::atomic<u64>& entry : bucket.entries) {
      for (u64 seen = entry; counts(seen, page);) {
        if (entry.compare_exchange_weak(seen, seen - 1)) return;
      }
    }
    for (u64 seen = bucket.others; seen > 0 && !bucket.others.compare_exchange_weak(seen, seen - 1);)
      continue;
  }

  // An evictor asks is_held() and takes its pages away between these two.
  void begin_eviction() { ++evictions_; }
  void end_eviction() { ++evictions_; }
  bool is_held(PageNumber page) {
    if (!was_used_) return false;  // which spares most programs a cache miss for each eviction
    const Bucket& bucket = bucket_of(page);
    return bucket.others > 0 ||
           std::ranges::any_of(bucket.entries, [page](u64 entry) { return counts(entry, page); });
  }

 private:
  static constexpr unsigned count_bits = 64 - dilos::page_number_bits;
  static constexpr u64 prime = 509;  // so that pages a power of two apart differ

  struct alignas(cache_line_bytes) Bucket {
    std::array<std::atomic<u64>, 7> entries;  // each a page above its count of holds
    std::atomic<u64> others;                  // holds for which there was no entry
  };

  static bool is_free(u64 entry) { return entry % (u64{1} << count_bits) == 0; }
  static bool counts(u64 entry, PageNumber page) { return entry >> count_bits == page && !is_free(entry); }
  Bucket& bucket_of(PageNumber page) { return buckets_[page % prime]; }

  void add(PageNumber page) {
    Bucket& bucket = bucket_of(page);
    for (std::atomic<u64>& entry : bucket.entries) {
      for (u64 seen = entry; is_free(seen) || counts(seen, page);) {
        if (entry.compare_exchange_weak(seen, (is_free(seen) ? page << count_bits : seen) + 1)) return;
      }
    }
    ++bucket.others;
  }

  std::atomic<bool> was_used_{false};
  std::atomic<u32> evictions_{0};  // odd during one
  std::array<Bucket, prime> buckets_{};
};

}  // namespace farseal::linux_host
