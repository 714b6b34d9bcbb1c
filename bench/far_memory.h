// The benchmarks' far region on the Linux host, and ways to read it. A fifth of it is local.
#pragma once

#include <functional>
#include <memory>
#include <random>

#include "base/posix/error.h"
#include "bench/measure.h"
#include "farseal.h"

namespace farseal::bench {

inline constexpr size_t region_pages = 64 * kib;
inline constexpr size_t local_pages = region_pages / 5;

class FarMemory {
 public:
  FarMemory(const char* crypto, const char* prefetch, const char* freshness = nullptr,
            u64 tree_cache_bytes = 0) {
    farseal_options options = FARSEAL_OPTIONS_INIT;
    options.local_bytes = local_pages * page_bytes;
    options.crypto = crypto;
    options.prefetch = prefetch;
    options.freshness = freshness;
    options.tree_cache_bytes = tree_cache_bytes;
    pager_ = farseal_open(&options);
    start_ = pager_ != nullptr ? static_cast<u64*>(farseal_map(pager_, region_pages * page_bytes)) : nullptr;
    if (start_ == nullptr) posix::fail(farseal_error());
    for (size_t page = 0; page < region_pages; ++page)
      start_[page * page_bytes / sizeof(u64)] = expected(page);
  }

  volatile u64* start() const { return start_; }
  static u64 expected(size_t page) { return page + 1; }
  u64 misses() const { return counter("faults"); }
  u64 counter(const char* name) const {
    u64 value = 0;
    if (farseal_counter(pager_, name, &value) != 0) posix::fail(farseal_error());
    return value;
  }

 private:
  farseal_pager* pager_;
  volatile u64* start_;
};

enum class Order { uniform, sequential };
enum class Per { read, miss };

// Reads a word of each page, and checks it. The first sample comes in the steady state, where no page is
// dirty and each miss also costs an eviction. `Memory` has start(), misses() and expected(page).
template <typename Memory>
std::function<double()> sample_reads(std::shared_ptr<Memory> memory, Order order, Per per, size_t reads) {
  std::function<double()> sample = [=, random = std::mt19937_64(1), next = size_t{0}]() mutable {
    const u64 misses_before = memory->misses();
    const double ns = nanoseconds_each(reads, [&](size_t /*read*/) {
      const size_t page = (order == Order::uniform ? random() : next++) % region_pages;
      if (memory->start()[page * page_bytes / sizeof(u64)] != memory->expected(page))
        posix::fail("read a wrong word");
    });
    return per == Per::read
               ? ns
               : ns * static_cast<double>(reads) / static_cast<double>(memory->misses() - misses_before);
  };
  for (size_t done = 0; done < region_pages; done += reads) sample();
  return sample;
}

}  // namespace farseal::bench
