#include "unikernel/memory/page_table.h"

#include "base/spin_lock.h"
#include "unikernel/machine/cpu.h"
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

constinit SpinLock growing;

Entry& index(Entry* table, u64 address, unsigned shift) { return table[address >> shift & 511]; }

[[gnu::noinline]] void add_table(Entry& entry, bool is_programs) {
  const u64 flags =
      Mapping::present | Mapping::writable | Mapping::accessed | (is_programs ? Mapping::user : 0);
  const Locked locked(growing);
  if (entry.get().bits == 0) entry.set({physical(allocate_pages(1)) | flags});
}

Entry& walk(u64 address, unsigned last_shift) {
  Entry* table = root_page_table;
  for (unsigned shift = root_shift; shift > last_shift; shift -= level_bits) {
    Entry& entry = index(table, address, shift);
    if (entry.get().bits == 0)
      add_table(entry, address < program_end || address - program_devices_base < program_devices_bytes);
    table = reinterpret_cast<Entry*>(entry.get().frame());
  }
  return index(table, address, last_shift);
}

}  // namespace

void forget_boot_mapping() {
  root_page_table[0].set({});
  flush_all_pages();
}

void extend_direct_map(u64 physical_start, u64 physical_end, bool is_ram) {
  const u64 flags = Mapping::present | Mapping::writable | Mapping::large | Mapping::no_execute;
  for (u64 address = round_down(physical_start, 2 * mib); address < physical_end; address += 2 * mib) {
    Entry& entry = walk(direct_map_base + address, large_page_shift);
    if (entry.get().bits == 0) entry.set({address | flags | (is_ram ? 0 : Mapping::uncached)});
  }
}

void map_program_device(u64 address, u64 physical_start, u64 bytes) {
  const u64 flags =
      Mapping::present | Mapping::writable | Mapping::user | Mapping::large | Mapping::no_execute;
  for (u64 offset = 0; offset + 2 * mib <= bytes; offset += 2 * mib)
    walk(address + offset, large_page_shift).set({(physical_start + offset) | flags});
}

Entry& entry_for(u64 address) { return walk(address, page_shift); }

void prepare_to_execute(u8* frame, int protection) {
  if ((protection & PROT_EXEC) == 0 || !cpu_is_emulated()) return;
  // Locked, because another core may be writing there.
  for (u64& word : std::span(reinterpret_cast<u64*>(frame), page_bytes / sizeof(u64)))
    asm volatile("lock orq $0, %0" : "+m"(word));
}

Lookup look_up(u64 address) {
  Entry* table = root_page_table;
  for (unsigned shift = root_shift; shift > page_shift; shift -= level_bits) {
    const Mapping mapping = index(table, address, shift).get();
    if (mapping.bits == 0) return {nullptr, ((address >> shift) + 1) << shift};
    table = reinterpret_cast<Entry*>(mapping.frame());
  }
  return {&index(table, address, page_shift), round_down(address, page_bytes) + page_bytes};
}

}  // namespace farseal::kernel
