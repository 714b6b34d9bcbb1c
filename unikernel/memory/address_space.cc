#include "unikernel/memory/address_space.h"

#include "unikernel/late.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"

namespace farseal::kernel {
namespace {

constexpr size_t max_regions = 65536;  // as Linux allows

constinit Late<RegionList> list;

}  // namespace

void start_address_space() {
  auto* storage = reinterpret_cast<Region*>(allocate_pages(max_regions * sizeof(Region) / page_bytes));
  list.construct(std::span(storage, max_regions));
}

const RegionList& regions() { return *list; }

void map_region(const Region& region) {
  unmap_range(region.start, region.end);
  list->assign(region);
}

void unmap_range(u64 start, u64 end) {
  // Even where there is no region: a fault that outlived its mapping may have left a page.
  discard_range(start, end);
  for_each_mapped(start, end, [](u64 address, PageTableEntry& of_the_file) {
    of_the_file.bits = 0;
    flush_page(address);
  });
  list->erase(start, end);
}

void protect_range(u64 start, u64 end, int protection) {
  for (u64 address = start; address < end;) {
    Region part = *list->find(address);
    part.start = address;
    part.end = std::min(part.end, end);
    part.protection = protection;
    list->assign(part);
    address = part.end;
  }
  for_each_mapped(start, end, [=](u64 address, PageTableEntry& entry) {
    if (entry.has(PageTableEntry::no_execute)) prepare_to_execute(entry.frame(), protection);
    entry.set_protection(protection);
    flush_page(address);
  });
}

void move_range(u64 from, u64 to, u64 bytes) {
  Region moved = *list->find(from);
  moved.start = to;
  moved.end = to + bytes;
  discard_range(to, to + bytes);
  pager().renumber(from / page_bytes, to / page_bytes, bytes / page_bytes);
  for_each_mapped(from, from + bytes, [=](u64 address, PageTableEntry& entry) {
    entry_for(address - from + to) = std::exchange(entry, {});
    flush_page(address);
  });
  list->erase(from, from + bytes);
  list->assign(moved);
}

void discard_range(u64 start, u64 end) { pager().discard(start / page_bytes, (end - start) / page_bytes); }

}  // namespace farseal::kernel
