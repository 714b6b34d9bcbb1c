// ns per miss on the Linux host: uniform reads over a region with a fifth of it local, in the steady state
// where each miss also costs an eviction.
#include <memory>
#include <random>

#include "bench/bare_faults.h"
#include "bench/measure.h"
#include "bench/subprocess_case.h"
#include "farseal.h"
#include "posix/error.h"

namespace {

using namespace farseal;

constexpr size_t region_pages = 64 * kib;
constexpr size_t local_pages = region_pages / 5;
constexpr size_t reads_per_sample = 8000;
constexpr size_t repeats = 41;

// `Memory` has start(), misses() and expected(page).
template <typename Memory>
std::function<double()> uniform_reads(std::shared_ptr<Memory> memory) {
  std::function<double()> sample = [memory, random = std::mt19937_64(1)]() mutable {
    const u64 misses_before = memory->misses();
    const double ns = bench::nanoseconds_each(reads_per_sample, [&](size_t /*read*/) {
      const size_t page = random() % region_pages;
      if (memory->start()[page * page_bytes / sizeof(u64)] != memory->expected(page))
        posix::fail("read a wrong word");
    });
    return ns * reads_per_sample / static_cast<double>(memory->misses() - misses_before);
  };
  for (size_t reads = 0; reads < 2 * region_pages; reads += reads_per_sample) sample();
  return sample;
}

class FarMemory {
 public:
  explicit FarMemory(const char* crypto) {
    farseal_options options = FARSEAL_OPTIONS_INIT;
    options.local_bytes = local_pages * page_bytes;
    options.crypto = crypto;
    pager_ = farseal_open(&options);
    start_ = pager_ != nullptr ? static_cast<u64*>(farseal_map(pager_, region_pages * page_bytes)) : nullptr;
    if (start_ == nullptr) posix::fail(farseal_error());
    for (size_t page = 0; page < region_pages; ++page)
      start_[page * page_bytes / sizeof(u64)] = expected(page);
  }

  volatile u64* start() const { return start_; }
  static u64 expected(size_t page) { return page + 1; }
  u64 misses() const {
    u64 fetches = 0;
    farseal_counter(pager_, "fetches", &fetches);
    return fetches;
  }

 private:
  farseal_pager* pager_;
  volatile u64* start_;
};

}  // namespace

int main() try {
  // A process each, so that the floor has no running thread to interrupt and no handler but its own.
  const auto far = [](const char* crypto) {
    return [=] { return uniform_reads(std::make_shared<FarMemory>(crypto)); };
  };
  const auto bare = [] {
    return uniform_reads(std::make_shared<bench::BareFaults>(region_pages, local_pages));
  };
  bench::print_json(bench::measure(
      {bench::in_subprocess("sealed", "ns", far("vaes")), bench::in_subprocess("plain", "ns", far("none")),
       bench::in_subprocess("floor", "ns", bare)},
      repeats));
} catch (const std::exception& error) {
  std::fprintf(stderr, "farseal: %s\n", error.what());
  return 1;
}
