// ns per miss on the Linux host, for uniform reads; and the trusted memory that freshness takes.
#include <thread>

#include "bench/bare_faults.h"
#include "bench/far_memory.h"
#include "bench/subprocess_case.h"
#include "bench/thread_pair.h"
#include "crypto/gcrypt/engine.h"

namespace farseal::bench {
namespace {

constexpr u64 small_cache_bytes = 16 * kib;
constexpr size_t reads_per_sample = 4000;

template <typename Memory>
std::function<double()> sample_misses(const std::shared_ptr<Memory>& memory, Order order = Order::uniform) {
  return sample_reads(memory, order, Per::miss, reads_per_sample);
}

// Two threads miss at once, each on pages of its own. The time is the wall's, for each miss of either.
template <typename Memory>
std::function<double()> sample_pair(const std::function<Visitor<Memory>(size_t thread)>& make_visitor,
                                    const std::function<u64()>& misses) {
  auto pair = std::make_shared<ThreadPair>();
  auto visitors = std::make_shared<std::array<std::optional<Visitor<Memory>>, 2>>();
  pair->run([&](size_t thread) { (*visitors)[thread].emplace(make_visitor(thread)); });
  std::function<double()> sample = [=] {
    const u64 before = misses();
    const double ns = nanoseconds_each(1, [&](size_t /*once*/) {
      pair->run([&](size_t thread) { nanoseconds_each(reads_per_sample, std::ref(*(*visitors)[thread])); });
    });
    return ns / static_cast<double>(misses() - before);
  };
  for (size_t done = 0; done < region_pages; done += 2 * reads_per_sample) sample();
  return sample;
}

Case pair_case(const char* name, const char* crypto, const char* faults) {
  return in_subprocess(name, "ns", [=] {
    setenv("FARSEAL_FAULTS", faults, 1);
    auto memory = std::make_shared<FarMemory>(crypto, "auto");
    return sample_pair<FarMemory>(
        [=](size_t thread) {
          return Visitor(*memory, Order::uniform, thread * region_pages / 2, region_pages / 2);
        },
        [=] { return memory->misses(); });
  });
}

Case pair_floor_case() {
  return in_subprocess("pair.floor", "ns", [] {
    auto halves = std::make_shared<std::array<std::optional<BareFaults>, 2>>();
    return sample_pair<BareFaults>(
        [=](size_t thread) {
          return Visitor((*halves)[thread].emplace(region_pages / 2, local_pages / 2), Order::uniform, 0,
                         region_pages / 2);
        },
        [=] { return (*halves)[0]->misses() + (*halves)[1]->misses(); });
  });
}

// A process each, so that the floor has no running thread to interrupt and no handler but its own.
Case far_case(const char* name, const char* crypto, const char* freshness = "local", u64 cache_bytes = 0) {
  return in_subprocess(name, "ns", [=] {
    return sample_misses(std::make_shared<FarMemory>(crypto, "auto", freshness, cache_bytes));
  });
}

// With a second thread in the program, the library's fault thread serves the misses.
Case threads_case(const char* crypto) {
  return in_subprocess("threads", "ns", [=] {
    std::thread(pause).detach();
    return sample_misses(std::make_shared<FarMemory>(crypto, "auto"));
  });
}

// The two ways in which a serving program's faults can be served.
Case signal_case(const char* name, const char* crypto, const char* faults) {
  return in_subprocess(name, "ns", [=] {
    setenv("FARSEAL_FAULTS", faults, 1);
    return sample_misses(std::make_shared<FarMemory>(crypto, "auto"));
  });
}

void run() {
  const char* cpu = secure::require_cpu_engine().name();
  const auto bare = [] { return sample_misses(std::make_shared<BareFaults>(region_pages, local_pages)); };
  const auto dirty = [=] {
    return sample_misses(std::make_shared<FarMemory>(cpu, "auto"), Order::uniform_with_writes);
  };
  const auto dirty_bare = [] {
    return sample_misses(std::make_shared<BareFaults>(region_pages, local_pages, true),
                         Order::uniform_with_writes);
  };
  std::vector<Result> results = measure(
      {far_case("sealed", cpu), far_case("plain", "none"), in_subprocess("floor", "ns", bare),
       far_case("tree", cpu, "tree"), far_case("tree.small_cache", cpu, "tree", small_cache_bytes),
       threads_case(cpu), signal_case("signal", cpu, "signal"),
       signal_case("signal.unchecked", cpu, "signal-unchecked"), in_subprocess("dirty.sealed", "ns", dirty),
       in_subprocess("dirty.floor", "ns", dirty_bare), pair_case("pair.threads", cpu, "auto"),
       pair_case("pair.signal.unchecked", cpu, "signal-unchecked"), pair_floor_case()},
      101);

  const FarMemory local(cpu, "auto");
  const FarMemory tree(cpu, "auto", "tree");
  for (size_t page = 0; page < region_pages; ++page) {  // so that every page has been far
    if (local.start()[page * page_bytes / sizeof(u64)] != tree.start()[page * page_bytes / sizeof(u64)])
      posix::fail("read a wrong word");
  }
  const auto add = [&](const char* name, u64 bytes) {
    results.push_back({name, "B/GiB", static_cast<double>(bytes * gib) / (region_pages * page_bytes)});
  };
  add("trusted.sealed", local.counter("metadata_bytes"));
  add("trusted.tree", tree.counter("metadata_bytes"));
  add("trusted.tree.roots", tree.counter("tree_root_bytes"));
  add("trusted.tree.cache", tree.counter("tree_cache_bytes"));
  print_json(results);
}

}  // namespace
}  // namespace farseal::bench

int main() { return farseal::bench::report_failure(farseal::bench::run); }
