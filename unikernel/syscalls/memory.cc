#include <utility>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/files/root.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/shares/shares.h"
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

// Returns the address or -errno.
i64 choose_place(u64 wanted, u64 bytes, int flags) {
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0) {
    if (!end_of(wanted, bytes)) return wanted % page_bytes != 0 ? -EINVAL : -ENOMEM;
    if (wanted < lowest_mapping) return -EPERM;
    if ((flags & MAP_FIXED_NOREPLACE) != 0 && !is_free(wanted, bytes)) return -EEXIST;
  } else if (!is_free(wanted, bytes)) {
    const std::optional<u64> gap =
        regions().find_gap(bytes, lowest_mapping, (flags & MAP_32BIT) != 0 ? 2 * gib : highest_mapping);
    return gap ? static_cast<i64>(*gap) : -ENOMEM;
  }
  return static_cast<i64>(wanted);
}

i64 attach_file(const Ref<File>& file, Region& region) {
  if (!file || (file->flags & O_PATH) != 0) return -EBADF;
  region.may_write = !region.shared || file->can_write();
  if (!file->can_read() || (!region.may_write && (region.protection & PROT_WRITE) != 0)) return -EACCES;
  if (file->kind != File::Kind::regular) return is_zero_device(*file) ? 0 : -ENODEV;
  region.file = &static_cast<RegularFile*>(file->inode())->pages;
  return 0;
}

i64 map(const Syscall& call) {
  const int flags = call.integer(3);
  const int type = flags & MAP_TYPE;
  const u64 offset = call[5];
  Region region{.protection = call.integer(2), .shared = type != MAP_PRIVATE};
  if (offset % page_bytes != 0) return -EINVAL;
  const Ref<File> file = (flags & MAP_ANONYMOUS) == 0 ? find_file(call.integer(4)) : nullptr;
  if (const i64 error = (flags & MAP_ANONYMOUS) == 0 ? attach_file(file, region) : 0) return error;
  if (call[1] == 0 || type == 0 || type > MAP_SHARED_VALIDATE || (region.protection & ~all_protections) != 0)
    return -EINVAL;
  if ((flags & MAP_LOCKED) != 0) return -EAGAIN;
  if ((flags & MAP_SYNC) != 0 && type == MAP_SHARED_VALIDATE) return -EOPNOTSUPP;
  if (call[1] > program_end || (flags & MAP_HUGETLB) != 0) return -ENOMEM;
  if (region.file != nullptr && offset > program_end) return -EOVERFLOW;

  const u64 bytes = round_up(call[1], page_bytes);
  if (const i64 error = file ? prepare_mapping(*file, region, offset, bytes) : 0) return error;
  const i64 start = regions().has_room() ? choose_place(call[0], bytes, flags) : -ENOMEM;
  if (start < 0) return start;
  region.start = start;
  region.end = start + bytes;
  if (region.file != nullptr) region.file_origin = start - offset;
  map_region(region);
  return start;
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

// Returns 0 or -errno.
i64 check_mapped(u64 start, u64 bytes, u64& end) {
  if (start % page_bytes != 0) return -EINVAL;
  end = end_of(start, bytes).value_or(0);
  return end >= start && end_of(start, bytes) && regions().covers(start, end) ? 0 : -ENOMEM;
}

i64 protect(u64 start, u64 bytes, int protection) {
  u64 end = 0;
  if ((protection & ~all_protections) != 0) return -EINVAL;
  if (const i64 error = check_mapped(start, bytes, end)) return error;
  if (!regions().has_room()) return -ENOMEM;
  for (const Region& region : regions().overlapping(start, end)) {
    if (!region.may_write && (protection & PROT_WRITE) != 0) return -EACCES;
  }
  protect_range(start, end, protection);
  return 0;
}

i64 remap(u64 start, u64 old_bytes, u64 new_bytes, int flags, u64 target) {
  const bool is_fixed = flags == (MREMAP_MAYMOVE | MREMAP_FIXED);
  if (!end_of(start, old_bytes) || old_bytes == 0 || new_bytes == 0 ||
      (!is_fixed && (flags & ~MREMAP_MAYMOVE) != 0))
    return -EINVAL;
  if (new_bytes > program_end || !regions().has_room()) return -ENOMEM;
  old_bytes = round_up(old_bytes, page_bytes);
  new_bytes = round_up(new_bytes, page_bytes);
  const u64 kept = std::min(old_bytes, new_bytes);
  if (is_fixed && (!end_of(target, new_bytes) || (target < start + old_bytes && start < target + new_bytes)))
    return -EINVAL;
  if (is_fixed && target < lowest_mapping) return -EPERM;
  const Region* region = regions().find(start);
  if (region == nullptr || (region->end < start + kept && (is_fixed || new_bytes > old_bytes)))
    return -EFAULT;

  if (!is_fixed) target = start;
  if (!is_fixed && new_bytes > old_bytes && !is_free(start + old_bytes, new_bytes - old_bytes)) {
    target = regions().find_gap(new_bytes, lowest_mapping, highest_mapping).value_or(0);
    if (flags == 0 || target == 0) return -ENOMEM;
  }
  const ChangingMappings changing;
  if (is_fixed) unmap_range(target, target + new_bytes);
  if (kept < old_bytes) unmap_range(start + kept, start + old_bytes);
  if (target != start) move_range(start, target, kept);
  if (kept < new_bytes) {
    Region rest = *regions().find(target);
    rest.start = target + kept;
    rest.end = target + new_bytes;
    map_region(rest);
  }
  return static_cast<i64>(target);
}

i64 advise(u64 start, u64 bytes, int advice) {
  u64 end = 0;
  if (const i64 error = check_mapped(start, bytes, end)) return error;
  if (advice == MADV_DONTNEED || advice == MADV_FREE) {
    for (const Region& region : regions().overlapping(start, end)) {
      if (advice == MADV_FREE && (region.shared || region.file != nullptr)) return -EINVAL;
    }
    for (const Region& region : regions().overlapping(start, end)) {
      if (!region.shared) discard_range(std::max(start, region.start), std::min(end, region.end));
    }
    return 0;
  }
  if (advice == MADV_WILLNEED) {
    pager().hint(core_index(), start / page_bytes, (end - start) / page_bytes);
    return 0;
  }
  // These promise nothing, or nothing that can be seen without fork() and core dumps.
  constexpr std::array hints{MADV_NORMAL, MADV_RANDOM,     MADV_SEQUENTIAL, MADV_DONTFORK,
                             MADV_DOFORK, MADV_HUGEPAGE,   MADV_NOHUGEPAGE, MADV_DONTDUMP,
                             MADV_DODUMP, MADV_WIPEONFORK, MADV_KEEPONFORK};
  return std::ranges::find(hints, advice) != hints.end() ? 0 : -EINVAL;
}

i64 synchronise(u64 start, u64 bytes, int flags) {
  u64 end = 0;
  const bool is_valid =
      (flags & ~(MS_ASYNC | MS_SYNC | MS_INVALIDATE)) == 0 && (~flags & (MS_ASYNC | MS_SYNC)) != 0;
  const i64 error = is_valid ? check_mapped(start, bytes, end) : -EINVAL;
  return error != 0 ? error : synchronise_mapped(start, end, flags);
}

i64 tell_residence(u64 start, u64 bytes, u64 answers) {
  u64 end = 0;
  if (const i64 error = check_mapped(start, bytes, end)) return error;
  for (; start < end; start += page_bytes) {
    const PageTableEntry* entry = look_up(start).entry;
    // A program that knows of no swap would take a far page that is not resident for an untouched one.
    const bool is_used = (entry != nullptr && entry->get().has(Mapping::holds_frame)) ||
                         pager().state_of(start / page_bytes) != dilos::PageState::empty;
    if (!write_program(answers++, static_cast<u8>(is_used))) return -EFAULT;
  }
  return 0;
}

// Returns the break, which is unchanged on failure.
i64 set_break(u64 wanted) {
  ProgramBreak& heap = program_break();
  if (wanted >= heap.start && wanted < program_end && regions().has_room()) {
    const u64 old_end = round_up(heap.end, page_bytes);
    const u64 new_end = round_up(wanted, page_bytes);
    if (new_end <= old_end || is_free(old_end, new_end - old_end)) {
      if (new_end < old_end) unmap_range(new_end, old_end);
      if (new_end > old_end) map_region({old_end, new_end, PROT_READ | PROT_WRITE});
      heap.end = wanted;
    }
  }
  return static_cast<i64>(heap.end);
}

}  // namespace

Outcome memory_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_mmap:
      return map(call);
    case __NR_munmap:
      return unmap(call[0], call[1]);
    case __NR_mprotect:
      return protect(call[0], call[1], call.integer(2));
    case __NR_mremap:
      return remap(call[0], call[1], call[2], call.integer(3), call[4]);
    case __NR_madvise:
      return advise(call[0], call[1], call.integer(2));
    case __NR_msync:
      return synchronise(call[0], call[1], call.integer(2));
    case __NR_mincore:
      return tell_residence(call[0], call[1], call[2]);
    case __NR_brk:
      return set_break(call[0]);
    case __NR_mlock:
    case __NR_mlock2:
    case __NR_mlockall:  // as RLIMIT_MEMLOCK says
      return -EPERM;
    case __NR_munlock:
    case __NR_munlockall:
      return 0;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
