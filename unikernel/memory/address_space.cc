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
  if (list->overlapping(start, end).empty()) return;
  discard_range(start, end);
  for_each_mapped(start, end, [](u64 address, PageTableEntry& of_the_file) {
    of_the_file.bits = 0;
    flush_page(address);
  });
  list->erase(start, end);
}

void protect_range(u64 start, u64 end, int protection) {
  for (u64 address = start; address < end;) {
    const Region& old = *list->find(address);
    const Region part{address, std::min(old.end, end), protection, old.far};
    list->assign(part);
    address = part.end;
  }
  for_each_mapped(start, end, [=](u64 address, PageTableEntry& entry) {
    entry.set_protection(protection);
    flush_page(address);
  });
}

void move_range(u64 from, u64 to, u64 bytes) {
  const int protection = list->find(from)->protection;
  pager().renumber(from / page_bytes, to / page_bytes, bytes / page_bytes);
  for_each_mapped(from, from + bytes, [=](u64 address, PageTableEntry& entry) {
    entry_for(address - from + to) = std::exchange(entry, {});
    flush_page(address);
  });
  list->erase(from, from + bytes);
  list->assign({to, to + bytes, protection});
}

void discard_range(u64 start, u64 end) { pager().discard(start / page_bytes, (end - start) / page_bytes); }

}  // namespace farseal::kernel
