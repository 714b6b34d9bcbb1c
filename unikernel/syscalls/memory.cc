#include <utility>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/files/root.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/locking.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/limits.h"
#include "unikernel/shares/shares.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr int all_protections = PROT_READ | PROT_WRITE | PROT_EXEC;
constexpr int for_semaphores = 8;  // PROT_SEM, which means nothing on x86
// What MAP_SHARED_VALIDATE allows.
constexpr int known_map_flags = MAP_TYPE | MAP_FIXED | MAP_ANONYMOUS | MAP_32BIT | MAP_GROWSDOWN |
                                MAP_DENYWRITE | MAP_EXECUTABLE | MAP_LOCKED | MAP_NORESERVE | MAP_POPULATE |
                                MAP_NONBLOCK | MAP_STACK | MAP_HUGETLB | MAP_FIXED_NOREPLACE;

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
  } else if (!is_free(round_down(wanted, page_bytes), bytes)) {
    const std::optional<u64> gap =
        regions().find_gap(bytes, lowest_mapping, (flags & MAP_32BIT) != 0 ? 2 * gib : highest_mapping);
    return gap ? static_cast<i64>(*gap) : -ENOMEM;
  }
  return static_cast<i64>(round_down(wanted, page_bytes));
}

// Whether the limits allow so many more bytes of that kind. Returns 0 or -errno.
i64 check_growth(const Region& kind, u64 bytes) {
  if (kind.is_locked() && !may_map_locked(bytes)) return -EAGAIN;
  return may_map_more(bytes, kind.is_data()) ? 0 : -ENOMEM;
}

u64 mapped_bytes_in(u64 start, u64 end) {
  u64 total = 0;
  for (const Region& region : regions().overlapping(start, end))
    total += std::min(end, region.end) - std::max(start, region.start);
  return total;
}

i64 attach_file(const Ref<File>& file, Region& region) {
  if (!file) return -EBADF;
  region.may_write = !region.shared || file->can_write();
  if (!file->can_read() || (!region.may_write && (region.protection & PROT_WRITE) != 0)) return -EACCES;
  if (file->kind != File::Kind::regular) return is_zero_device(*file) ? 0 : -ENODEV;
  auto& regular = static_cast<RegularFile&>(*file->inode());
  if (region.shared && regular.is_sealed_against_writes()) {
    if ((region.protection & PROT_WRITE) != 0) return -EPERM;
    region.may_write = false;
  }
  region.file = &regular.pages;
  return 0;
}

i64 map(const Syscall& call) {
  const int flags = call.integer(3);
  const int type = flags & MAP_TYPE;
  const u64 offset = call[5];
  Region region{.protection = call.integer(2) & all_protections,
                .shared = type != MAP_PRIVATE,
                .locking = locking_of_new_mappings(),
                .grows_down = (flags & MAP_GROWSDOWN) != 0};
  if ((flags & MAP_LOCKED) != 0 && !region.is_locked()) region.locking = Locking::at_once;
  if (offset % page_bytes != 0) return -EINVAL;
  const Ref<File> file = (flags & MAP_ANONYMOUS) == 0 ? find_usable_file(call.integer(4)) : nullptr;
  if (const i64 error = (flags & MAP_ANONYMOUS) == 0 ? attach_file(file, region) : 0) return error;
  if (call[1] == 0 || type == 0 || type > MAP_SHARED_VALIDATE) return -EINVAL;
  if (region.grows_down && (region.shared || region.file != nullptr)) return -EINVAL;
  if (type == MAP_SHARED_VALIDATE && (flags & MAP_ANONYMOUS) != 0) return -EINVAL;
  if (type == MAP_SHARED_VALIDATE && (flags & ~known_map_flags) != 0) return -EOPNOTSUPP;
  if ((flags & MAP_HUGETLB) != 0 && region.file != nullptr) return -EINVAL;
  if ((flags & MAP_LOCKED) != 0 && soft_limit(RLIMIT_MEMLOCK) == 0) return -EPERM;
  if (call[1] > program_end || (flags & MAP_HUGETLB) != 0) return -ENOMEM;
  if (region.file != nullptr && offset > program_end) return -EOVERFLOW;

  const u64 bytes = round_up(call[1], page_bytes);
  if (const i64 error = file ? prepare_mapping(*file, region, offset, bytes) : 0) return error;
  const i64 start = regions().has_room() ? choose_place(call[0], bytes, flags) : -ENOMEM;
  if (start < 0) return start;
  region.start = start;
  region.end = start + bytes;
  if (region.is_locked() && (!may_map_locked(bytes) || !can_be_locked(region))) return -EAGAIN;
  if (!may_map_more(bytes - mapped_bytes_in(region.start, region.end), region.is_data())) return -ENOMEM;
  if (region.file != nullptr) region.file_origin = start - offset;
  map_region(region);
  populate_locked(region.start, region.end);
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

i64 protect(u64 start, u64 bytes, int flags) {
  u64 end = 0;
  if (bytes == 0 && start % page_bytes == 0) return 0;
  if ((flags & ~(all_protections | for_semaphores | PROT_GROWSDOWN)) != 0) return -EINVAL;
  if (const i64 error = check_mapped(start, bytes, end)) return error;
  if (!regions().has_room()) return -ENOMEM;
  if ((flags & PROT_GROWSDOWN) != 0) {  // the change reaches to the far end of a stack
    const Region& stack = *regions().find(start);
    if (!stack.grows_down && (start < main_stack_bottom() || start >= main_stack_top)) return -EINVAL;
    start = stack.start;
  }
  const int protection = flags & all_protections;
  u64 new_data_bytes = 0;
  for (const Region& region : regions().overlapping(start, end)) {
    if (!region.may_write && (protection & PROT_WRITE) != 0) return -EACCES;
    if (!region.shared && (protection & ~region.protection & PROT_WRITE) != 0)
      new_data_bytes += std::min(end, region.end) - std::max(start, region.start);
  }
  if (!may_have_more_data(new_data_bytes)) return -ENOMEM;
  protect_range(start, end, protection);
  populate_locked(start, end);
  return 0;
}

struct Remapping {
  bool has(int flag) const { return (flags & flag) != 0; }
  bool must_move() const { return has(MREMAP_FIXED | MREMAP_DONTUNMAP); }
  // With no old bytes, it asks for a second view of a shared mapping.
  bool keeps_source() const { return old_bytes == 0 || has(MREMAP_DONTUNMAP); }
  u64 kept_bytes() const { return std::min(old_bytes, new_bytes); }

  u64 start, old_bytes, new_bytes;
  int flags;
  u64 target;
};

i64 check_remapping(const Remapping& wanted) {
  const auto [start, old_bytes, new_bytes, flags, target] = wanted;
  if (start % page_bytes != 0 || new_bytes == 0 || new_bytes > program_end ||
      (flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0)
    return -EINVAL;
  if (wanted.must_move() && (!wanted.has(MREMAP_MAYMOVE) || !end_of(target, new_bytes) ||
                             (target < start + old_bytes && start < target + new_bytes)))
    return -EINVAL;
  if (wanted.has(MREMAP_DONTUNMAP) && old_bytes != new_bytes) return -EINVAL;
  const Region* region = regions().find(start);
  if (region == nullptr) return -EFAULT;
  if (old_bytes > new_bytes && !end_of(start, old_bytes)) return -EINVAL;
  if (!regions().has_room()) return -ENOMEM;
  if (!wanted.must_move() && new_bytes <= old_bytes) return 0;
  // Shared memory with no file behind it can be at one address only.
  if (region->shared ? wanted.keeps_source() && region->file == nullptr : old_bytes == 0) return -EINVAL;
  if (region->end - start < wanted.kept_bytes()) return -EFAULT;
  if (wanted.has(MREMAP_FIXED) && target < lowest_mapping) return -EPERM;
  if (wanted.has(MREMAP_DONTUNMAP)) return may_map_more(new_bytes, region->is_data()) ? 0 : -ENOMEM;
  return new_bytes > old_bytes ? check_growth(*region, new_bytes - old_bytes) : 0;
}

// Returns the address or -errno.
i64 choose_new_place(const Remapping& wanted) {
  const auto [start, old_bytes, new_bytes, flags, target] = wanted;
  if (wanted.has(MREMAP_FIXED)) return static_cast<i64>(target);
  if (!wanted.must_move() && (new_bytes <= old_bytes || is_free(start + old_bytes, new_bytes - old_bytes)))
    return static_cast<i64>(start);
  return wanted.has(MREMAP_MAYMOVE) ? choose_place(wanted.must_move() ? target : 0, new_bytes, 0) : -ENOMEM;
}

void carry_out(const Remapping& wanted, u64 target) {
  const ChangingMappings changing;
  const u64 start = wanted.start;
  const u64 kept = wanted.kept_bytes();
  const Region source = *regions().find(start);
  const Ref<Counted> file = source.file != nullptr ? &source.file->owner() : nullptr;
  const auto map_like_source = [&](u64 from, u64 to, u64 shift, Locking locking) {
    Region part = source;
    part.start = from;
    part.end = to;
    part.locking = locking;
    if (part.file != nullptr) part.file_origin += shift;
    map_region(part);
  };
  if (target != start) unmap_range(target, target + wanted.new_bytes);
  if (kept < wanted.old_bytes) unmap_range(start + kept, start + wanted.old_bytes);
  if (target != start && kept > 0) move_range(start, target, kept);
  if (kept < wanted.new_bytes)
    map_like_source(target + kept, target + wanted.new_bytes, target - start, source.locking);
  if (wanted.has(MREMAP_DONTUNMAP)) map_like_source(start, start + kept, 0, Locking::none);
}

i64 remap(const Syscall& call) {
  const Remapping wanted{call[0], round_up(call[1], page_bytes), round_up(call[2], page_bytes),
                         call.integer(3), call[4]};
  if (const i64 error = check_remapping(wanted)) return error;
  const i64 target = choose_new_place(wanted);
  if (target < 0) return target;
  carry_out(wanted, target);
  populate_locked(target + wanted.kept_bytes(), target + wanted.new_bytes);
  return target;
}

i64 synchronise(u64 start, u64 bytes, int flags) {
  u64 end = 0;
  const bool is_valid =
      (flags & ~(MS_ASYNC | MS_SYNC | MS_INVALIDATE)) == 0 && (~flags & (MS_ASYNC | MS_SYNC)) != 0;
  const i64 error = is_valid ? check_mapped(start, bytes, end) : -EINVAL;
  if (error == 0 && (flags & MS_INVALIDATE) != 0 &&
      std::ranges::any_of(regions().overlapping(start, end), &Region::is_locked))
    return -EBUSY;
  return error != 0 ? error : synchronise_mapped(start, end, flags);
}

// Returns the break, which is unchanged on failure.
i64 set_break(u64 wanted) {
  ProgramBreak& heap = program_break();
  if (wanted < heap.start || wanted >= program_end || !regions().has_room())
    return static_cast<i64>(heap.end);
  const Region added{.start = round_up(heap.end, page_bytes),
                     .end = round_up(wanted, page_bytes),
                     .protection = PROT_READ | PROT_WRITE,
                     .locking = locking_of_new_mappings()};
  if (added.end < added.start) unmap_range(added.end, added.start);
  if (added.end > added.start) {
    const u64 bytes = added.end - added.start;
    if (!is_free(added.start, bytes) || check_growth(added, bytes) != 0) return static_cast<i64>(heap.end);
    map_region(added);
  }
  heap.end = wanted;
  populate_locked(added.start, added.end);
  return static_cast<i64>(wanted);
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
      return remap(call);
    case __NR_msync:
      return synchronise(call[0], call[1], call.integer(2));
    case __NR_brk:
      return set_break(call[0]);
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
