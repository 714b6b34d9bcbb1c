#include "unikernel/memory/program_memory.h"

#include "unikernel/memory/address_space.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

bool is_accessible(u64 address, int access) {
  const PageTableEntry* entry = look_up(address).entry;
  return entry != nullptr &&
         entry->has(PageTableEntry::present | (access == PROT_WRITE ? PageTableEntry::writable : 0));
}

// Calls copy(address, offset, bytes) a page at a time. Nothing yields between the check and the copy, and the
// copy goes through the program's own mapping, which keeps the accessed and dirty bits true.
template <typename Copy>
bool for_each_page(u64 start, size_t bytes, int access, Copy copy) {
  if (!fits_within(start, bytes, program_end)) return false;
  for (size_t offset = 0; offset < bytes;) {
    const u64 address = start + offset;
    while (!is_accessible(address, access)) {
      if (!fault_in(address, access)) return false;
    }
    const size_t piece = std::min(bytes - offset, page_bytes - address % page_bytes);
    copy(reinterpret_cast<u8*>(address), offset, piece);
    offset += piece;
  }
  return true;
}

}  // namespace

bool fault_in(u64 address, int access) {
  const Region* region = regions().find(address);
  if (region == nullptr || !region->far || !PageTableEntry::permits(region->protection, access)) return false;
  dilos::Fault fault{.page = address / page_bytes,
                     .writing = access == PROT_WRITE,
                     .prefetcher = &current_thread().prefetcher};
  scheduler().handle_fault(fault, true);
  return true;
}

bool copy_from_program(void* destination, u64 source, size_t bytes) {
  return for_each_page(source, bytes, PROT_READ, [=](const u8* page, size_t offset, size_t piece) {
    __builtin_memcpy(static_cast<u8*>(destination) + offset, page, piece);
  });
}

bool copy_to_program(u64 destination, const void* source, size_t bytes) {
  return for_each_page(destination, bytes, PROT_WRITE, [=](u8* page, size_t offset, size_t piece) {
    __builtin_memcpy(page, static_cast<const u8*>(source) + offset, piece);
  });
}

}  // namespace farseal::kernel
