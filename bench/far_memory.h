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
  u64 misses() const { return counter("fetches") - counter("prefetches"); }
  u64 counter(const char* name) const {
    u64 value = 0;
    if (farseal_counter(pager_, name, &value) != 0) posix::fail(farseal_error());
    return value;
  }

 private:
  farseal_pager* pager_;
  volatile u64* start_;
};

enum class Order { uniform, uniform_with_writes, sequential, triad };
enum class Per { read, miss };

inline constexpr size_t page_words = page_bytes / sizeof(u64);

// Reads and checks a word of each page that it visits. `Memory` has start() and expected(page).
template <typename Memory>
class Visitor {
 public:
  Visitor(Memory& memory, Order order, size_t first = 0, size_t pages = region_pages)
      : memory_(memory), order_(order), first_(first), pages_(pages), random_(first + 1) {}

  // A triad is c = a + b over three arrays, whose pages it takes in turn.
  void operator()(size_t /*read*/) {
    const size_t step = steps_++;
    const size_t page = first_ + (order_ == Order::sequential ? step % pages_
                                  : order_ == Order::triad ? step % 3 * (pages_ / 3) + step / 3 % (pages_ / 3)
                                                           : random_() % pages_);
    volatile u64* words = memory_.start() + page * page_words;
    const bool is_sum = order_ == Order::triad && step % 3 == 2;
    if (is_sum || order_ == Order::uniform_with_writes) {
      if (!is_sum) check(page, words);
      words[1] = step;
    }
    check(page, words);
  }

 private:
  void check(size_t page, const volatile u64* words) {
    if (*words != memory_.expected(page)) posix::fail("read a wrong word");
  }

  Memory& memory_;
  Order order_;
  size_t first_;
  size_t pages_;
  std::mt19937_64 random_;
  size_t steps_ = 0;
};

// The first sample comes in the steady state, where each miss also costs an eviction. `Memory` has misses()
// too.
template <typename Memory>
std::function<double()> sample_reads(const std::shared_ptr<Memory>& memory, Order order, Per per,
                                     size_t reads) {
  std::function<double()> sample = [=, visit = Visitor(*memory, order)]() mutable {
    const u64 misses_before = memory->misses();
    const double ns = nanoseconds_each(reads, std::ref(visit));
    return per == Per::read
               ? ns
               : ns * static_cast<double>(reads) / static_cast<double>(memory->misses() - misses_before);
  };
  for (size_t done = 0; done < region_pages; done += reads) sample();
  return sample;
}

}  // namespace farseal::bench
