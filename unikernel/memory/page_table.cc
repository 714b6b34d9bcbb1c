#include "unikernel/memory/page_table.h"

#include "unikernel/machine/x86.h"
#include "unikernel/memory/physical.h"

extern "C" farseal::kernel::PageTableEntry root_page_table[];

namespace farseal::kernel {
namespace {

using Entry = PageTableEntry;

constexpr unsigned root_shift = 39;
constexpr unsigned large_page_shift = 21;
constexpr unsigned page_shift = 12;
constexpr unsigned level_bits = 9;

Entry& index(Entry* table, u64 address, unsigned shift) { return table[address >> shift & 511]; }

Entry& walk(u64 address, unsigned last_shift) {
  Entry* table = root_page_table;
  for (unsigned shift = root_shift; shift > last_shift; shift -= level_bits) {
    Entry& entry = index(table, address, shift);
    if (entry.bits == 0)
      entry.bits = physical(allocate_pages(1)) | Entry::present | Entry::writable | Entry::accessed;
    table = reinterpret_cast<Entry*>(entry.frame());
  }
  return index(table, address, last_shift);
}

}  // namespace

void forget_boot_mapping() {
  root_page_table[0].bits = 0;
  flush_all_pages();
}

void extend_direct_map(u64 physical_start, u64 physical_end) {
  for (u64 address = round_down(physical_start, 2 * mib); address < physical_end; address += 2 * mib) {
    Entry& entry = walk(direct_map_base + address, large_page_shift);
    if (entry.bits == 0)
      entry.bits = address | Entry::present | Entry::writable | Entry::large | Entry::no_execute;
  }
}

Entry& entry_for(u64 address) { return walk(address, page_shift); }

void map_page(u64 address, const u8* frame, int protection, bool dirty) {
  Entry entry{physical(frame) | Entry::holds_frame | Entry::accessed | (dirty ? Entry::dirty : 0)};
  entry.set_protection(protection);
  entry_for(address) = entry;
}

void prepare_to_execute(u8* frame, int protection) {
  if ((protection & PROT_EXEC) == 0) return;
  auto* words = reinterpret_cast<volatile u64*>(frame);
  for (size_t word = 0; word < page_bytes / sizeof(u64); ++word) words[word] = u64{words[word]};
}

Lookup look_up(u64 address) {
  Entry* table = root_page_table;
  for (unsigned shift = root_shift; shift > page_shift; shift -= level_bits) {
    const Entry& entry = index(table, address, shift);
    if (entry.bits == 0) return {nullptr, ((address >> shift) + 1) << shift};
    table = reinterpret_cast<Entry*>(entry.frame());
  }
  return {&index(table, address, page_shift), round_down(address, page_bytes) + page_bytes};
}

}  // namespace farseal::kernel
