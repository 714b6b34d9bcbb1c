#include "unikernel/memory/locking.h"

#include "unikernel/memory/address_space.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr u64 no_cap = ~u64{0};

constinit std::atomic<u64> coming_cap_bytes{no_cap};
Locking for_new_mappings;

u64 lockable_under(u64 cap_bytes) { return round_down(cap_bytes / 2, page_bytes); }

}  // namespace

u64 lockable_bytes() {
  return lockable_under(std::min<u64>(u64{pager().cap_pages()} * page_bytes, coming_cap_bytes));
}

bool reserve_smaller_cap(u64 local_bytes) {
  if (regions().locked_bytes() > lockable_under(local_bytes)) return false;
  coming_cap_bytes = local_bytes;
  return true;
}

void finish_moving_cap() { coming_cap_bytes = no_cap; }

bool is_page_locked(dilos::PageNumber page) {
  if (regions().locked_bytes() == 0) return false;
  if (is_file_page(page)) return is_file_page_locked(page);
  const Region* region = regions().find(page * page_bytes);
  return region != nullptr && region->is_locked();
}

Locking& locking_of_new_mappings() { return for_new_mappings; }

bool may_lock_more(u64 bytes) {
  return fits_within(regions().locked_bytes(), bytes, soft_limit(RLIMIT_MEMLOCK));
}

bool may_map_locked(u64 bytes) {
  static constinit bool reported = false;
  if (may_lock_more(bytes)) return true;
  if (for_new_mappings != Locking::none && !std::exchange(reported, true))
    report(
        Text("the program's allocations fail, because it has called mlockall(MCL_FUTURE) and may lock only ",
             soft_limit(RLIMIT_MEMLOCK) / kib, " KiB, which is at most half of --local"));
  return false;
}

bool can_be_locked(const Region& region) {
  return region.file == nullptr || region.file->source() == nullptr;
}

u64 unlocked_bytes_in(u64 start, u64 end) {
  u64 total = 0;
  for (const Region& region : regions().overlapping(start, end))
    total += region.is_locked() ? 0 : std::min(end, region.end) - std::max(start, region.start);
  return total;
}

bool populate(u64 start, u64 end, bool writing) {
  for (; start < end && !current_thread().is_doomed; start += page_bytes) {
    if (reach(start, writing) == nullptr) return false;
  }
  return true;
}

bool populate_locked(u64 start, u64 end) {
  if (regions().locked_bytes() == 0) return true;
  bool is_whole = true;
  // Other threads may change the mappings while this one waits.
  while (start < end && !regions().overlapping(start, end).empty()) {
    const Region region = regions().overlapping(start, end).front();
    if (region.locking == Locking::at_once)
      is_whole &= populate(std::max(start, region.start), std::min(end, region.end), region.is_data());
    start = region.end;
  }
  return is_whole;
}

}  // namespace farseal::kernel
