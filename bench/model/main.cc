// Times, one by one, the steps that the virtual-time host charges for. `farseal bench model` runs it.
#include <sys/mman.h>

#include <memory>

#include "base/posix/clock.h"
#include "bench/cores.h"
#include "bench/measure.h"
#include "bench/model/ring_costs.h"
#include "model/experiments.h"

namespace farseal::bench {
namespace {

constexpr size_t pages = 32 * kib;  // as in bench-path

// Each addition needs the one before, and takes one cycle.
double megahertz() {
  constexpr size_t additions = 100;
  u64 sum = 1;
  return 1000 * additions / nanoseconds_each(20'000, [&](size_t /*i*/) {
           asm volatile(".rept %c1\n add %0, %0\n .endr" : "+r"(sum) : "i"(additions));
         });
}

// The nearest that Linux has to the unikernel's trap: a fault that only maps the shared page of zeros, and
// the saving of the vector registers, which Linux skips.
double trap_ns() {
  constexpr size_t count = 8 * kib;
  constexpr u32 sse_and_avx = 7;
  const posix::Mapping fresh = posix::Mapping::anonymous(count * page_bytes);
  madvise(fresh.data(), fresh.size(), MADV_NOHUGEPAGE);
  alignas(64) std::array<u8, page_bytes> registers{};
  return nanoseconds_each(count, [&](size_t page) {
    (void)*static_cast<volatile u8*>(fresh.data() + page * page_bytes);
    asm volatile("xsave64 %0\n xrstor64 %0" : "+m"(registers) : "a"(sse_and_avx), "d"(0));
  });
}

// The core's own code is timed on the modelled node, where nothing else takes real time.
std::shared_ptr<model::Node> make_node(adios::FetchPolicy policy, bool has_accessed_bits = false) {
  model::NodeSettings settings;
  settings.pages = pages;
  settings.local_pages = pages / 5;
  settings.fetch = policy;
  settings.has_accessed_bits = has_accessed_bits;
  if (policy == adios::FetchPolicy::yield) {
    // Every fault yields, and the worker is never idle.
    settings.costs.fetch = 500;
    settings.costs.poll = 1;
    settings.link_delay_ns = 5000;
  }
  return std::make_shared<model::Node>(settings);
}

std::function<double()> miss_ns(const std::shared_ptr<model::Node>& node) {
  return [node, seed = u64{0}]() mutable {
    u64 fetches = 0;
    const double ns = nanoseconds_each(1, [&](size_t /*once*/) {
      fetches = model::read_pages(*node, ++seed, adios::unithreads_per_worker, pages).fetches;
    });
    // The pager reads the clock as a fault starts and ends, and a virtual clock is free.
    return ns / static_cast<double>(fetches) +
           2 * nanoseconds_each(1000, [](size_t) { posix::monotonic_ns(); });
  };
}

// In the steady state: each batch is evicted just before the reads that would have needed it.
double evict_ns(model::Node& node) {
  dilos::Pager& pager = node.pager();
  const u64 before = pager.counters().evictions.get();
  u64 draws = 0;
  u64 evicted = 0;
  double ns = 0;
  node.run(1, [&] {
    while (evicted < pages / 2) {
      const size_t free = pager.free_pages();
      ns += nanoseconds_each(1, [&](size_t /*once*/) { pager.make_room(free + 1); });
      evicted += pager.free_pages() - free;
      while (pager.free_pages() > 4 * dilos::max_batch) node.read(apps::seeded_word(before, draws++) % pages);
    }
  });
  return ns / static_cast<double>(evicted);
}

void run() {
  const auto busy = make_node(adios::FetchPolicy::busy);
  const auto yielding = make_node(adios::FetchPolicy::yield);
  const auto with_accessed_bits = make_node(adios::FetchPolicy::busy, true);
  std::vector<Case> cases = ring_cases(pages);
  cases.push_back({"clock", "MHz", megahertz});
  cases.push_back({"trap", "ns", trap_ns});
  cases.push_back({"miss.busy", "ns", miss_ns(busy)});
  cases.push_back({"miss.yield", "ns", miss_ns(yielding)});
  cases.push_back({"evict", "ns", [=] { return evict_ns(*with_accessed_bits); }});
  cases.push_back({"evict.no_accessed_bits", "ns", [=] { return evict_ns(*busy); }});
  cases.push_back(
      {"poll", "ns", [=] { return nanoseconds_each(10'000, [&](size_t) { busy->pager().poll(0); }); }});
  print_json(measure(cases, 5));
}

}  // namespace
}  // namespace farseal::bench

int main() { return farseal::bench::report_failure(farseal::bench::run); }
