#include "linux/runtime.h"

#include <sys/mman.h>

#include "linux/fault_signal.h"
#include "linux/region_map.h"
#include "linux/thread_state.h"
#include "linux/worker.h"
#include "posix/error.h"
#include "posix/threads.h"

namespace farseal::linux_host {
namespace {

constexpr size_t largest_region_bytes = 65536 * gib;

}  // namespace

Runtime::Runtime(const farseal_options* options)
    : attachment_(options),
      platform_(attachment_.dma_memory(), attachment_.block().status.counters),
      pager_(platform_, host_, attachment_.link(), attachment_.pager_settings(platform_),
             attachment_.block().status.counters) {
  host_.provide_frames(platform_, pager_.frames_in_flight());
  if (options != nullptr && options->stats != nullptr)
    stats_.emplace(options->stats, attachment_.block().status);
  take_fault_signal();
}

Runtime::~Runtime() {
  stats_.reset();
  for (const auto& [start, region] : regions_) release(region);
  pager_.keys().wipe_all();
}

void* Runtime::map(size_t bytes) {
  if (bytes == 0 || bytes > largest_region_bytes) {
    posix::fail("a region takes between 1 byte and ", largest_region_bytes / gib, " GiB, not ", bytes,
                " bytes");
  }
  // Inaccessible until it is watched, or mlockall(MCL_FUTURE) would fill it with pages we know nothing of.
  posix::Mapping region = posix::Mapping::reserved(round_up(bytes, page_bytes));
  munlock(region.data(), region.size());
  madvise(region.data(), region.size(), MADV_NOHUGEPAGE);
  madvise(region.data(), region.size(), MADV_DONTDUMP);  // a dump would show absent pages as zeros
  host_.userfault().watch(region.bytes());
  posix::checked(mprotect(region.data(), region.size(), PROT_READ | PROT_WRITE), "map ", bytes, " bytes");

  const std::lock_guard lock(regions_mutex_);
  void* start = region.data();
  add_far_region(regions_.emplace(start, std::move(region)).first->second.bytes(), pager_);
  return start;
}

void Runtime::unmap(void* region) {
  const std::lock_guard lock(regions_mutex_);
  const auto found = regions_.find(region);
  if (found == regions_.end()) {
    posix::fail(Hex{reinterpret_cast<u64>(region)}, " is not the start of one of this pager's regions");
  }
  release(found->second);
  regions_.erase(found);
}

void Runtime::release(const posix::Mapping& region) {
  const posix::SignalsBlocked quiet;  // a handler that faulted would wait for locks that this thread holds
  pager_.discard(reinterpret_cast<u64>(region.data()) / page_bytes, region.size() / page_bytes);
  remove_far_region(region.bytes());
}

void Runtime::prefetch(const void* start, size_t bytes) {
  if (bytes == 0) return;
  const auto first = reinterpret_cast<u64>(start);
  const u64 last = first + bytes - 1;
  const posix::SignalsBlocked quiet;
  if (last < first || find_pager(first) != &pager_ || find_pager(last) != &pager_) {
    posix::fail("the ", bytes, " bytes at ", Hex{first}, " are not in this pager's regions");
  }
  pager_.hint(this_thread.prefetcher, first / page_bytes, last / page_bytes - first / page_bytes + 1);
}

void Runtime::serve(farseal_handler handler, void* context) {
  if (!attachment_.launched()) {
    posix::fail(
        "no client can reach this pager: start the program with `farseal sweep` or "
        "farseal.node.ComputeNode, and call farseal_open(NULL)");
  }
  if (serving_.exchange(true)) posix::fail("farseal_serve() has already been called for this pager");
  run_workers(platform_, {pager_, attachment_.block(), handler, context});
}

}  // namespace farseal::linux_host
