#include "unikernel/memory/program_memory.h"

#include "unikernel/hosted/fibers.h"
#include "unikernel/memory/faults.h"

namespace farseal::kernel {
namespace {

size_t rest_of_page(u64 address) { return page_bytes - address % page_bytes; }

// Calls copy(place, offset, bytes) a page at a time.
template <typename Copy>
bool for_each_page(u64 start, size_t bytes, bool writing, Copy copy) {
  for (size_t offset = 0; offset < bytes;) {
    u8* place = reach(start + offset, writing);
    if (place == nullptr) return false;
    const size_t piece = std::min(bytes - offset, rest_of_page(start + offset));
    copy(place, offset, piece);
    offset += piece;
  }
  return true;
}

}  // namespace

u8* reach(u64 address, bool writing) {
  if (address >= program_end) return nullptr;
  run_fibers_now_and_then();
  do {
    PageTableEntry* entry = look_up(address).entry;
    if (u8* frame = entry != nullptr ? entry->touch(writing) : nullptr) return frame + address % page_bytes;
  } while (fault_in(address, writing ? PROT_WRITE : PROT_READ) == Verdict::retry);
  return nullptr;
}

bool copy_from_program(void* destination, u64 source, size_t bytes) {
  return for_each_page(source, bytes, false, [=](const u8* place, size_t offset, size_t piece) {
    __builtin_memcpy(static_cast<u8*>(destination) + offset, place, piece);
  });
}

bool copy_to_program(u64 destination, const void* source, size_t bytes) {
  return for_each_page(destination, bytes, true, [=](u8* place, size_t offset, size_t piece) {
    __builtin_memcpy(place, static_cast<const u8*>(source) + offset, piece);
  });
}

i64 read_extensible(std::span<u8> known, u64 source, u64 bytes) {
  if (bytes > page_bytes) return -E2BIG;
  bool has_more = false;
  const bool is_read = for_each_page(source, bytes, false, [&](const u8* place, size_t offset, size_t piece) {
    for (const u8 byte : std::span(place, piece)) {
      if (offset < known.size()) known[offset] = byte;
      has_more |= offset++ >= known.size() && byte != 0;
    }
  });
  return !is_read ? -EFAULT : has_more ? -E2BIG : 0;
}

i64 append_string(Buffer& text, u64 source, size_t limit) {
  while (true) {
    const auto* place = reinterpret_cast<const char*>(reach(source, false));
    if (place == nullptr) return -EFAULT;
    const size_t length = std::find(place, place + rest_of_page(source), '\0') - place;
    if (text.size() + length > limit) return -ENAMETOOLONG;
    text.append({place, length});
    if (text.failed()) return -ENOMEM;
    if (length < rest_of_page(source)) return 0;
    source += length;
  }
}

}  // namespace farseal::kernel
