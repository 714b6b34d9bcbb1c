// What a program says, and asks, about where its pages should be: advice, locks and residence.
#include "unikernel/files/regular_file.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/locking.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// These promise nothing, or nothing that can be seen without fork() and core dumps.
constexpr std::array hints{MADV_NORMAL,     MADV_RANDOM,     MADV_SEQUENTIAL, MADV_DONTFORK, MADV_DOFORK,
                           MADV_HUGEPAGE,   MADV_NOHUGEPAGE, MADV_DONTDUMP,   MADV_DODUMP,   MADV_WIPEONFORK,
                           MADV_KEEPONFORK, MADV_COLD,       MADV_PAGEOUT};
constexpr std::array orders{MADV_WILLNEED, MADV_DONTNEED,      MADV_DONTNEED_LOCKED, MADV_FREE,
                            MADV_REMOVE,   MADV_POPULATE_READ, MADV_POPULATE_WRITE};

i64 check_advice(const Region& region, int advice) {
  const bool is_private_memory = !region.shared && region.file == nullptr;
  switch (advice) {
    case MADV_DONTNEED:
    case MADV_COLD:
    case MADV_PAGEOUT:
      return region.is_locked() ? -EINVAL : 0;
    case MADV_FREE:
      return region.is_locked() || !is_private_memory ? -EINVAL : 0;
    case MADV_WIPEONFORK:
      return is_private_memory ? 0 : -EINVAL;
    case MADV_REMOVE:
      if (region.is_locked() || is_private_memory) return -EINVAL;
      return region.shared && region.may_write ? 0 : -EACCES;
    case MADV_POPULATE_READ:
      return (region.protection & PROT_READ) != 0 ? 0 : -EINVAL;
    case MADV_POPULATE_WRITE:
      return (region.protection & PROT_WRITE) != 0 ? 0 : -EINVAL;
    default:
      return 0;
  }
}

i64 punch_hole(FilePages& pages, u64 offset, u64 bytes) {
  if (pages.source() != nullptr) return -EOPNOTSUPP;
  const Ref<RegularFile> file = static_cast<RegularFile*>(&pages.owner());
  const Turn turn(file->writing);
  if (file->is_sealed_against_writes()) return -EPERM;
  pages.clear(offset, offset + bytes);
  return 0;
}

i64 follow_advice(const Region& region, u64 start, u64 end, int advice) {
  if (const i64 error = check_advice(region, advice)) return error;
  if (advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE)
    return populate(start, end, advice == MADV_POPULATE_WRITE) ? 0 : -EFAULT;
  if (advice == MADV_REMOVE && region.file != nullptr)
    return punch_hole(*region.file, start - region.file_origin, end - start);
  const bool drops_own_pages =
      advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE;
  if (advice == MADV_REMOVE || (drops_own_pages && !region.shared)) discard_range(start, end);
  if (advice == MADV_WILLNEED) pager().hint(core_index(), start / page_bytes, (end - start) / page_bytes);
  return 0;
}

// As on Linux, a hole in the range is reported after the rest has been dealt with.
i64 advise(u64 start, u64 bytes, int advice) {
  const u64 end = start + round_up(bytes, page_bytes);
  if (std::ranges::count(hints, advice) + std::ranges::count(orders, advice) == 0 ||
      start % page_bytes != 0 || end < start || (bytes != 0 && end == start))
    return -EINVAL;
  const bool has_hole = !regions().covers(start, end);
  while (start < end && !regions().overlapping(start, end).empty()) {
    const Region region = regions().overlapping(start, end).front();
    if (const i64 error =
            follow_advice(region, std::max(start, region.start), std::min(end, region.end), advice))
      return error;
    start = region.end;
  }
  return has_hole ? -ENOMEM : 0;
}

i64 tell_residence(u64 start, u64 bytes, u64 answers) {
  if (start % page_bytes != 0) return -EINVAL;
  if (!fits_within(start, bytes, program_end) || !regions().covers(start, start + bytes)) return -ENOMEM;
  for (const u64 end = start + bytes; start < end; start += page_bytes) {
    const PageTableEntry* entry = look_up(start).entry;
    // A program that knows of no swap would take a far page that is not resident for an untouched one.
    const bool is_used = (entry != nullptr && entry->get().has(Mapping::holds_frame)) ||
                         pager().state_of(start / page_bytes) != dilos::PageState::empty;
    if (!write_program(answers++, static_cast<u8>(is_used))) return -EFAULT;
  }
  return 0;
}

// Even root is held to the limit, since the pager needs the rest of local memory.
i64 lock(u64 address, u64 bytes, Locking locking) {
  const u64 start = round_down(address, page_bytes);
  const u64 end = start + round_up(bytes + address % page_bytes, page_bytes);
  const bool locks = locking != Locking::none;
  if (locks && soft_limit(RLIMIT_MEMLOCK) == 0) return -EPERM;
  if (end <= start) return end == start ? 0 : -EINVAL;
  if (!regions().covers(start, end) || !regions().has_room() ||
      (locks && !may_lock_more(unlocked_bytes_in(start, end))))
    return -ENOMEM;
  if (locks && !std::ranges::all_of(regions().overlapping(start, end), can_be_locked)) return -EAGAIN;
  lock_range(start, end, locking);
  return populate_locked(start, end) ? 0 : -ENOMEM;
}

// Linux never refuses root a later mapping, so root's programs are not ready for that. They are ready for
// this refusal.
i64 refuse_future_locks() {
  static constinit bool reported = false;
  if (!std::exchange(reported, true))
    report(
        Text("mlockall(MCL_FUTURE) fails with ENOMEM: only half of --local can be locked, and that is less "
             "than the program's ",
             far_memory().total / mib, " MiB of memory"));
  return -ENOMEM;
}

i64 lock_all(int flags) {
  if ((flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) != 0 || (flags & (MCL_CURRENT | MCL_FUTURE)) == 0)
    return -EINVAL;
  if (soft_limit(RLIMIT_MEMLOCK) == 0) return -EPERM;
  if ((flags & MCL_FUTURE) != 0 && has_capability(CAP_IPC_LOCK) && lockable_bytes() < far_memory().total)
    return refuse_future_locks();
  const bool locks_present_ones = (flags & MCL_CURRENT) != 0;
  if (locks_present_ones && regions().mapped_bytes() > soft_limit(RLIMIT_MEMLOCK)) return -ENOMEM;
  if (locks_present_ones && !std::ranges::all_of(regions().all(), can_be_locked)) return -EAGAIN;
  const Locking locking = (flags & MCL_ONFAULT) != 0 ? Locking::on_fault : Locking::at_once;
  locking_of_new_mappings() = (flags & MCL_FUTURE) != 0 ? locking : Locking::none;
  if (locks_present_ones) {
    lock_range(0, program_end, locking);
    populate_locked(0, program_end);
  }
  return 0;
}

}  // namespace

Outcome memory_advice_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_madvise:
      return advise(call[0], call[1], call.integer(2));
    case __NR_mincore:
      return tell_residence(call[0], call[1], call[2]);
    case __NR_mlock:
      return lock(call[0], call[1], Locking::at_once);
    case __NR_mlock2:
      if ((call.integer(2) & ~MLOCK_ONFAULT) != 0) return -EINVAL;
      return lock(call[0], call[1], call.integer(2) != 0 ? Locking::on_fault : Locking::at_once);
    case __NR_munlock:
      return lock(call[0], call[1], Locking::none);
    case __NR_mlockall:
      return lock_all(call.integer(0));
    case __NR_munlockall:
      lock_range(0, program_end, locking_of_new_mappings() = Locking::none);
      return 0;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
