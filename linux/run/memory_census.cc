#include "linux/run/memory_census.h"

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"
#include "dilos/resize.h"

namespace farseal::run {
namespace {

constexpr u64 first_count_ns = 250'000'000;  // which a short job never reaches
constexpr u64 shortest_pause_ns = 1'000'000'000;
constexpr u64 pause_per_cpu_time = 200;
// An interpreter's data, stack and tables alone can outgrow a tiny cap, and swap would be no answer to that.
constexpr u64 least_worth_a_warning = 16 * mib;

}  // namespace

MemoryCensus::MemoryCensus(Errands& errands, JobHost& host, dilos::Counters& counters)
    : errands_(errands),
      host_(host),
      counters_(counters),
      thread_(posix::start_quiet_thread("farseal-census", [this] { run(); })) {}

MemoryCensus::~MemoryCensus() {
  errands_.close();
  closing_.raise();
  thread_.join();
}

void MemoryCensus::run() {
  std::optional<OutsideMemory> memory;
  for (u64 pause_ns = first_count_ns; !closing_.wait(pause_ns);) {
    const u64 before_ns = posix::clock_ns(CLOCK_THREAD_CPUTIME_ID);
    try {
      if (!count(memory ? *memory : memory.emplace())) return;
      publish(memory->finish());
    } catch (const std::exception&) {
      memory.reset();  // as for want of descriptors. The last figures stand, and the job goes on.
    }
    pause_ns = std::max(std::min(2 * pause_ns, shortest_pause_ns),
                        pause_per_cpu_time * (posix::clock_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns));
  }
}

// False if the job has ended.
bool MemoryCensus::count(OutsideMemory& memory) {
  std::vector<std::pair<u64, pid_t>> spaces;
  const auto list_spaces = [&] {
    host_.for_each_space([&](const Space& space) {
      if (!space.threads.empty()) spaces.emplace_back(space.number(), *space.threads.begin());
    });
    return true;
  };
  if (!errands_.run(list_spaces)) return false;
  for (const std::pair<u64, pid_t>& listed : spaces) {
    const ProcessMaps process(listed.second);
    std::optional<std::vector<Range>> far;
    const auto copy_far_ranges = [&] {
      const Space* space = host_.find_space(listed.first);
      if (space != nullptr && space->threads.contains(process.tid) && !space->is_dying())
        far = space->far.within(space->whole());
      return true;
    };
    if (!errands_.run(copy_far_ranges)) return false;
    if (far) memory.add(process, *far);
  }
  return true;
}

void MemoryCensus::publish(OutsideBytes bytes) {
  struct Part {
    u64 bytes;
    Counter& counter;
    const char* name;
  };
  const std::array<Part, 6> parts{{
      {bytes.shared, counters_.outside_shared_bytes, "shared memory"},
      {bytes.locked, counters_.outside_locked_bytes, "locked memory"},
      {bytes.stack, counters_.outside_stack_bytes, "stacks"},
      {bytes.table + counters_.metadata_bytes.get(), counters_.outside_table_bytes, "page tables"},
      {bytes.hugetlb, counters_.outside_hugetlb_bytes, "hugetlb pages"},
      {bytes.other, counters_.outside_other_bytes, "static data and written file pages"},
  }};
  u64 sum = 0;
  for (const Part& part : parts) {
    part.counter.set(part.bytes);
    sum += part.bytes;
  }
  counters_.peak_outside_bytes.set(std::max(sum, counters_.peak_outside_bytes.get()));
  counters_.outside_bytes.set(sum);

  const u64 cap = counters_.cap_bytes.get();
  if (sum <= std::max(cap, least_worth_a_warning) || std::exchange(has_warned_, true)) return;
  const Part& largest = *std::ranges::max_element(parts, {}, &Part::bytes);
  posix::log("the job has ", dilos::size_text(sum), " in RAM outside --local (", dilos::size_text(cap),
             "), with ", dilos::size_text(largest.bytes), " of ", largest.name,
             ". `farseal run` pages only private heaps; `farseal swap` also pages shared memory, stacks and "
             "static data");
}

}  // namespace farseal::run
