// The one address space's page tables. The program has the lower half, as on Linux. Tables are never freed,
// so any core may walk them at any time.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "base/bytes.h"
#include "unikernel/hosted/fibers.h"

namespace farseal::kernel {

inline constexpr u64 program_end = 0x7fff'ffff'f000;
inline constexpr u64 direct_map_base = 0xffff'8000'0000'0000;  // all physical memory
inline constexpr u64 kernel_stacks_base = 0xffff'c000'0000'0000;
// The program can reach these too. They are outside its half, so that no call of its own can remap them.
inline constexpr u64 program_devices_base = 0xffff'e000'0000'0000;
inline constexpr u64 program_devices_bytes = u64{1} << 44;
inline constexpr u64 kernel_base = 0xffff'ffff'8000'0000;

inline u8* direct(u64 physical_address) { return reinterpret_cast<u8*>(direct_map_base + physical_address); }
inline u64 physical(const void* direct_address) {
  return reinterpret_cast<u64>(direct_address) - direct_map_base;
}

// What a last-level entry says. One that holds a frame keeps it even while it is not present.
struct Mapping {
  static constexpr u64 present = 1;
  static constexpr u64 writable = 1 << 1;
  static constexpr u64 user = 1 << 2;  // the program reaches a page only if every level has this
  static constexpr u64 uncached = 3 << 3;
  static constexpr u64 accessed = 1 << 5;
  static constexpr u64 dirty = 1 << 6;
  static constexpr u64 large = 1 << 7;
  static constexpr u64 holds_frame = 1 << 9;  // ours
  static constexpr u64 borrowed = 1 << 10;    // ours: the frame is a file's
  static constexpr unsigned stamp_shift = 52;
  static constexpr u64 stamp = u64{0x7f} << stamp_shift;  // ours: when the accessed bit was last cleared
  static constexpr u64 no_execute = u64{1} << 63;
  static constexpr u64 address_bits = 0x000f'ffff'ffff'f000;

  static Mapping of(const u8* frame, int protection, u64 flags) {
    return Mapping{physical(frame) | holds_frame | user | flags}.with_protection(protection);
  }
  // As on Linux, whatever can be written or executed can be read.
  static bool permits(int protection, int access) {
    return access == PROT_READ ? protection != PROT_NONE : (protection & access) != 0;
  }

  bool has(u64 flags) const { return (bits & flags) == flags; }
  u8* frame() const { return direct(bits & address_bits); }
  Mapping with_protection(int protection) const {
    return {(bits & ~(present | writable | no_execute)) | (permits(protection, PROT_READ) ? present : 0) |
            (permits(protection, PROT_WRITE) ? writable : 0) |
            (permits(protection, PROT_EXEC) ? 0 : no_execute)};
  }

  u64 bits;
};

// Other cores set its accessed and dirty bits at any time.
class PageTableEntry {
 public:
  Mapping get() const { return {bits_.load(std::memory_order_acquire)}; }
  void set(Mapping mapping) { bits_.store(mapping.bits, std::memory_order_release); }
  Mapping take() { return {bits_.exchange(0)}; }

  bool take_accessed(u64 stamp = 0) {
    for (Mapping old = get(); old.has(Mapping::accessed);) {
      if (bits_.compare_exchange_weak(old.bits, (old.bits & ~(Mapping::accessed | Mapping::stamp)) | stamp))
        return true;
    }
    return false;
  }

  void protect(int protection) {
    u64 old = get().bits;
    while (!bits_.compare_exchange_weak(old, Mapping{old}.with_protection(protection).bits)) continue;
  }

  // Does what the CPU would for an access. Returns the frame, or null for a page fault.
  u8* touch(bool writing) {
    const u64 needed = Mapping::present | (writing ? Mapping::writable : 0);
    const u64 marks = Mapping::accessed | (writing ? Mapping::dirty : 0);
    for (Mapping old = get(); old.has(needed);) {
      if (old.has(marks) || bits_.compare_exchange_weak(old.bits, old.bits | marks)) return old.frame();
    }
    return nullptr;
  }

 private:
  std::atomic<u64> bits_;
};

void forget_boot_mapping();
void extend_direct_map(u64 physical_start, u64 physical_end, bool is_ram = true);
// Maps a device's memory, in large pages, at an address from program_devices_base on.
void map_program_device(u64 address, u64 physical_start, u64 bytes);

// Makes the tables on the way if they are missing.
PageTableEntry& entry_for(u64 address);

// An emulator keeps the code that it has translated from a frame until the guest writes there, and does not
// see the RNIC's writes. Call this before a frame that the RNIC may have filled gets `protection`.
void prepare_to_execute(u8* frame, int protection);

struct Lookup {
  PageTableEntry* entry;  // null where there is no table
  u64 next_address;       // past the page, or past the hole
};
Lookup look_up(u64 address);

// Calls visit(address, entry) for each page of [start, end) that holds a frame.
template <typename Visit>
void for_each_mapped(u64 start, u64 end, Visit visit) {
  for (u64 address = start; address < end;) {
    run_fibers_now_and_then();
    const Lookup found = look_up(address);
    if (found.entry != nullptr && found.entry->get().has(Mapping::holds_frame)) visit(address, *found.entry);
    address = found.next_address;
  }
}

}  // namespace farseal::kernel
