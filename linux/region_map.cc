#include "linux/region_map.h"

#include <pthread.h>
#include <sys/mman.h>

#include <map>

#include "posix/descriptor.h"
#include "posix/threads.h"

namespace farseal::linux_host {
namespace {

struct Region {
  size_t bytes;
  dilos::Pager* pager;
};

struct RegionMap {
  SpinLock lock;
  std::map<u64, Region> by_start;
};

// Never destroyed: other threads and exit handlers may fault until the process is gone.
std::atomic<RegionMap*> regions{nullptr};

// A child of fork() has holes where the regions were. An empty file mapped there turns each access into a
// SIGBUS that we can explain, and keeps other mappings out.
void disown_in_child() {
  RegionMap& map = *regions.load();
  const TryLocked held(map.lock);
  if (!held) {  // another thread was changing it
    regions = new RegionMap;
    return;
  }
  if (map.by_start.empty()) return;
  const posix::Descriptor empty(memfd_create("farseal-not-inherited", MFD_CLOEXEC));
  for (auto& [start, region] : map.by_start) {
    region.pager = nullptr;
    [[maybe_unused]] const void* placed =
        mmap(reinterpret_cast<void*>(start), region.bytes, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED_NOREPLACE | MAP_NORESERVE, empty.get(), 0);
  }
}

RegionMap& region_map() {
  static const bool created = [] {
    regions = new RegionMap;
    return pthread_atfork(nullptr, nullptr, disown_in_child) == 0;
  }();
  (void)created;
  return *regions.load();
}

}  // namespace

void add_far_region(std::span<u8> range, dilos::Pager& pager) {
  // Allocated outside the lock, for which faulting threads spin.
  std::map<u64, Region> one{{reinterpret_cast<u64>(range.data()), {range.size(), &pager}}};
  RegionMap& map = region_map();
  const posix::SignalsBlocked quiet;
  const Locked locked(map.lock);
  map.by_start.merge(one);
}

void remove_far_region(std::span<u8> range) {
  std::map<u64, Region>::node_type freed_after_unlock;
  RegionMap& map = region_map();
  const posix::SignalsBlocked quiet;
  const Locked locked(map.lock);
  freed_after_unlock = map.by_start.extract(reinterpret_cast<u64>(range.data()));
}

std::optional<dilos::Pager*> find_pager(u64 address) {
  RegionMap* map = regions.load();
  if (map == nullptr) return std::nullopt;
  const Locked locked(map->lock);
  auto after = map->by_start.upper_bound(address);
  if (after == map->by_start.begin()) return std::nullopt;
  const auto& [start, region] = *--after;
  return address - start < region.bytes ? std::optional(region.pager) : std::nullopt;
}

}  // namespace farseal::linux_host
