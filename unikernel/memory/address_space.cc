#include "unikernel/memory/address_space.h"

#include "unikernel/hosted/fibers.h"
#include "unikernel/machine/shootdown.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/locking.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/process/limits.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

// A change may move every region, so a loop of changes runs the fibers after each.
constinit Late<RegionList> list;

// Borrowed pages just go: the next fault borrows them again.
void set_protection(u64 start, u64 end, int protection) {
  bool reachable = false;
  for_each_mapped(start, end, [&](u64 /*address*/, PageTableEntry& entry) {
    const Mapping old = entry.get();
    reachable |= old.has(Mapping::present);
    if (old.has(Mapping::borrowed)) return entry.set({});
    if (old.has(Mapping::no_execute)) prepare_to_execute(old.frame(), protection);
    entry.protect(protection);
  });
  if (reachable) flush_everywhere(start, end);
}

}  // namespace

void start_address_space() {
  u8* storage = try_allocate_pages(most_regions * sizeof(Region) / page_bytes);
  if (storage == nullptr) stop(Text("the kernel has too little RAM to start"));
  list.construct(std::span(reinterpret_cast<Region*>(storage), most_regions));
}

const RegionList& regions() { return *list; }

void map_region(const Region& region) {
  const ChangingMappings changing;
  const Ref<Counted> kept = region.file != nullptr ? &region.file->owner() : nullptr;
  unmap_range(region.start, region.end);
  list->assign(region);
  if (region.file != nullptr) region.file->count_mapped(static_cast<i64>(region.end - region.start));
}

void unmap_range(u64 start, u64 end) {
  const ChangingMappings changing;
  // Even where there is no region: a fault that outlived its mapping may have left a page.
  discard_range(start, end);
  while (!list->overlapping(start, end).empty()) {
    const Region last = list->overlapping(start, end).back();
    const u64 cut = std::max(start, last.start);
    list->erase(cut, end);
    run_fibers();
    if (last.file != nullptr) last.file->count_mapped(-static_cast<i64>(std::min(end, last.end) - cut));
  }
}

void protect_range(u64 start, u64 end, int protection) {
  const ChangingMappings changing;
  for (u64 address = start; address < end;) {
    Region part = *list->find(address);
    part.start = address;
    part.end = std::min(part.end, end);
    part.protection = protection;
    list->assign(part);
    address = part.end;
    run_fibers();
  }
  set_protection(start, end, protection);
}

void lock_range(u64 start, u64 end, Locking locking) {
  const ChangingMappings changing;
  while (start < end && !list->overlapping(start, end).empty()) {
    Region part = list->overlapping(start, end).front();
    part.start = std::max(part.start, start);
    part.end = start = std::min(part.end, end);
    if (std::exchange(part.locking, locking) != locking) list->assign(part);
    run_fibers();
  }
}

bool grow_down_to(u64 address) {
  constexpr u64 guard_bytes = 1 * mib;  // that stay free above a mapping that can be used, as on Linux
  const KernelLocked locked;
  const std::span<const Region> above = list->overlapping(address, program_end);
  if (above.empty() || !above.front().grows_down || address < lowest_mapping) return false;
  Region added = above.front();
  if (added.start <= address) return true;  // another thread was first
  const u64 top = added.end;
  added.end = std::exchange(added.start, round_down(address, page_bytes));
  const u64 bytes = added.end - added.start;
  const std::span<const Region> near = list->overlapping(address - std::min(address, guard_bytes), address);
  if (top - added.start > soft_limit(RLIMIT_STACK) || !may_map_more(bytes, false) ||
      (added.is_locked() && !may_lock_more(bytes)) ||
      (!near.empty() && !near.back().grows_down && near.back().protection != PROT_NONE))
    return false;
  map_region(added);
  return true;
}

void move_range(u64 from, u64 to, u64 bytes) {
  const ChangingMappings changing;
  Region moved = *list->find(from);
  moved.start = to;
  moved.end = to + bytes;
  if (moved.file != nullptr) moved.file_origin += to - from;
  discard_range(to, to + bytes);
  pager().settle();
  set_protection(from, from + bytes, PROT_NONE);
  pager().renumber(changing, from / page_bytes, to / page_bytes, bytes / page_bytes);
  for_each_mapped(from, from + bytes, [&](u64 address, PageTableEntry& entry) {
    entry_for(address - from + to).set(entry.take().with_protection(moved.protection));
  });
  list->erase(from, from + bytes);
  list->assign(moved);
}

void discard_range(u64 start, u64 end) {
  const ChangingMappings changing;
  set_protection(start, end, PROT_NONE);
  pager().discard(start / page_bytes, (end - start) / page_bytes);
}

}  // namespace farseal::kernel
