#include "unikernel/memory/physical.h"

#include <algorithm>
#include <array>
#include <utility>

#include "unikernel/memory/page_table.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

struct MultibootInformation {
  std::array<u32, 11> other;
  u32 memory_map_bytes;
  u32 memory_map;
};

struct [[gnu::packed]] MemoryMapEntry {
  u32 size;  // of the rest
  u64 start;
  u64 bytes;
  u32 type;
};
constexpr u32 usable_ram = 1;

struct Range {
  u64 start;
  u64 end;
};

struct FreePage {
  FreePage* next;
};

// RAM that has never been used, which the host has not had to provide yet either.
std::array<Range, 16> untouched;
FreePage* recycled;
u64 unreserved_pages;

[[noreturn]] void out_of_memory() {
  stop(Text("the guest has no RAM left for tables and thread stacks; its share grows with --memnode-size"));
}

u8* take_pages(size_t count) {
  if (count == 1 && recycled != nullptr)
    return reinterpret_cast<u8*>(std::exchange(recycled, recycled->next));
  for (Range& range : untouched) {
    if (range.end - range.start >= count * page_bytes) {
      return direct(std::exchange(range.start, range.start + count * page_bytes));
    }
  }
  out_of_memory();
}

}  // namespace

void start_physical_memory(u64 multiboot_information, u64 image_end) {
  const auto& information = *reinterpret_cast<const MultibootInformation*>(direct(multiboot_information));
  size_t ranges = 0;
  for (u64 offset = 0; offset < information.memory_map_bytes && ranges < untouched.size();) {
    const auto& entry = *reinterpret_cast<const MemoryMapEntry*>(direct(information.memory_map + offset));
    offset += sizeof(entry.size) + entry.size;
    const Range range{round_up(std::max(u64{entry.start}, image_end), page_bytes),
                      round_down(entry.start + entry.bytes, page_bytes)};
    if (entry.type != usable_ram || range.start >= range.end) continue;
    untouched[ranges++] = range;
    unreserved_pages += (range.end - range.start) / page_bytes;
  }
  // The first range is below 4 GiB, which is mapped already, and supplies the tables for the others.
  for (const Range range : untouched) extend_direct_map(range.start, range.end);
}

void reserve_frames(u64 count) {
  if (!can_allocate(count)) stop(Text("the guest's RAM is smaller than --local"));
  unreserved_pages -= count;
}

u8* take_frame() { return take_pages(1); }

void release_frame(u8* frame) { recycled = new (frame) FreePage{recycled}; }

u8* allocate_pages(size_t count) {
  if (!can_allocate(count)) out_of_memory();
  unreserved_pages -= count;
  return static_cast<u8*>(__builtin_memset(take_pages(count), 0, count * page_bytes));
}

bool can_allocate(size_t count) { return count <= unreserved_pages; }

}  // namespace farseal::kernel
