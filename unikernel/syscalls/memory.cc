#include <utility>

#include "unikernel/memory/address_space.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/loader.h"
#include "unikernel/process/threads.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr int all_protections = PROT_READ | PROT_WRITE | PROT_EXEC;

// The end of a range that is aligned and lies in the program's half.
std::optional<u64> end_of(u64 start, u64 bytes) {
  if (start % page_bytes != 0 || !fits_within(start, bytes, program_end)) return std::nullopt;
  return start + round_up(bytes, page_bytes);
}

bool is_free(u64 start, u64 bytes) {
  const std::optional<u64> end = end_of(start, bytes);
  return end && start >= lowest_mapping && regions().overlapping(start, *end).empty();
}

i64 map(u64 wanted, u64 bytes, int protection, int flags) {
  if ((flags & MAP_ANONYMOUS) == 0) return -ENODEV;  // there are no files to map
  if (bytes == 0 || (flags & MAP_TYPE) == 0 || (protection & ~all_protections) != 0) return -EINVAL;
  if ((flags & MAP_LOCKED) != 0) return -EAGAIN;
  if (bytes > program_end || (flags & MAP_HUGETLB) != 0 || !regions().has_room()) return -ENOMEM;
  bytes = round_up(bytes, page_bytes);

  std::optional<u64> start = wanted;
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0) {
    if (!end_of(wanted, bytes)) return -EINVAL;
    if (wanted < lowest_mapping) return -EPERM;
    if ((flags & MAP_FIXED_NOREPLACE) != 0 && !is_free(wanted, bytes)) return -EEXIST;
  } else if (!is_free(wanted, bytes)) {
    start = regions().find_gap(bytes, lowest_mapping, (flags & MAP_32BIT) != 0 ? 2 * gib : highest_mapping);
    if (!start) return -ENOMEM;
  }
  map_region({*start, *start + bytes, protection, true, (flags & MAP_TYPE) != MAP_PRIVATE});
  return static_cast<i64>(*start);
}

i64 unmap(u64 start, u64 bytes) {
  const std::optional<u64> end = end_of(start, bytes);
  if (!end || bytes == 0) return -EINVAL;
  if (!regions().has_room()) {  // then only what cannot split a region
    const Region* first = regions().find(start);
    if (first != nullptr && first->start < start && first->end > *end) return -ENOMEM;
  }
  unmap_range(start, *end);
  return 0;
}

i64 protect(u64 start, u64 bytes, int protection) {
  const std::optional<u64> end = end_of(start, bytes);
  if (!end || (protection & ~all_protections) != 0) return -EINVAL;
  if (!regions().covers(start, *end) || !regions().has_room()) return -ENOMEM;
  protect_range(start, *end, protection);
  return 0;
}

i64 remap(u64 start, u64 old_bytes, u64 new_bytes, int flags) {
  const std::optional<u64> old_end = end_of(start, old_bytes);
  if (!old_end || old_bytes == 0 || new_bytes == 0 || (flags & ~MREMAP_MAYMOVE) != 0) return -EINVAL;
  const Region* region = regions().find(start);
  if (region == nullptr || region->end < *old_end) return -EFAULT;
  if (!region->far) return -EINVAL;
  if (new_bytes > program_end || !regions().has_room()) return -ENOMEM;
  const Region old = *region;
  old_bytes = *old_end - start;
  new_bytes = round_up(new_bytes, page_bytes);

  if (new_bytes <= old_bytes) {
    if (new_bytes < old_bytes) unmap_range(start + new_bytes, *old_end);
    return static_cast<i64>(start);
  }
  if (!is_free(*old_end, new_bytes - old_bytes)) {
    const std::optional<u64> gap = regions().find_gap(new_bytes, lowest_mapping, highest_mapping);
    if ((flags & MREMAP_MAYMOVE) == 0 || !gap) return -ENOMEM;
    move_range(std::exchange(start, *gap), *gap, old_bytes);
  }
  map_region({start + old_bytes, start + new_bytes, old.protection, true, old.shared});
  return static_cast<i64>(start);
}

i64 advise(u64 start, u64 bytes, int advice) {
  const std::optional<u64> end = end_of(start, bytes);
  if (!end) return -EINVAL;
  if (!regions().covers(start, *end)) return -ENOMEM;
  if (advice == MADV_DONTNEED || advice == MADV_FREE) {
    for (const Region& region : regions().overlapping(start, *end)) {
      if (!region.far || (region.shared && advice == MADV_FREE)) return -EINVAL;
    }
    for (const Region& region : regions().overlapping(start, *end)) {
      if (!region.shared) discard_range(std::max(start, region.start), std::min(*end, region.end));
    }
    return 0;
  }
  if (advice == MADV_WILLNEED) {
    pager().hint(current_thread().prefetcher, start / page_bytes, (*end - start) / page_bytes);
    return 0;
  }
  // These promise nothing, or nothing that can be seen without fork() and core dumps.
  constexpr std::array hints{MADV_NORMAL,   MADV_RANDOM,     MADV_SEQUENTIAL, MADV_DONTFORK, MADV_DOFORK,
                             MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTDUMP,   MADV_DODUMP};
  return std::find(hints.begin(), hints.end(), advice) != hints.end() ? 0 : -EINVAL;
}

// Returns the break, which is unchanged on failure.
i64 set_break(u64 wanted) {
  static constinit u64 heap_bytes = 0;
  if (wanted >= heap_start() && wanted < program_end && regions().has_room()) {
    const u64 old_end = round_up(heap_start() + heap_bytes, page_bytes);
    const u64 new_end = round_up(wanted, page_bytes);
    if (new_end <= old_end || is_free(old_end, new_end - old_end)) {
      if (new_end < old_end) unmap_range(new_end, old_end);
      if (new_end > old_end) map_region({old_end, new_end, PROT_READ | PROT_WRITE});
      heap_bytes = wanted - heap_start();
    }
  }
  return static_cast<i64>(heap_start() + heap_bytes);
}

}  // namespace

Outcome memory_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_mmap:
      return map(call[0], call[1], call.integer(2), call.integer(3));
    case __NR_munmap:
      return unmap(call[0], call[1]);
    case __NR_mprotect:
      return protect(call[0], call[1], call.integer(2));
    case __NR_mremap:
      return remap(call[0], call[1], call[2], call.integer(3));
    case __NR_madvise:
      return advise(call[0], call[1], call.integer(2));
    case __NR_brk:
      return set_break(call[0]);
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
