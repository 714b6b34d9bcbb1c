// The machine's RAM, in pages. The pager's frames are set aside by count, so the kernel can never starve it.
#pragma once

#include <new>

#include "unikernel/machine/multiboot.h"

namespace farseal::kernel {

// RAM below `kernel_end`, and the module's, is left alone.
void start_physical_memory(const BootFacts& facts, u64 kernel_end);

// What is left for the kernel.
u64 unreserved_bytes();

// Stops the kernel if there are not that many.
void reserve_frames(u64 count);
// For a cap that moves: raises the count to this one, unless it is more than most_frames().
bool try_reserve_frames(u64 count);
u64 reserved_frames();
u64 most_frames();
// Keeps try_allocate_pages() from the RAM that the tables of so much memory will need. The amount grows
// when a memory node joins.
void reserve_tables(u64 (*mapped_bytes)());
// Not zeroed. At most the reserved number are out at a time.
u8* take_frame();
void release_frame(u8* frame);
// Takes frames that have been used and are free, and returns how many. The caller answers for their not being
// missed. Once they are put back, hardly any is written until it is needed, so a host can take their RAM
// away.
size_t take_idle_frames(std::span<u8*> frames);
void put_back_idle_frames(std::span<u8* const> frames);

// Contiguous, and the kernel's for good. This one zeroes them, and stops the kernel if there are none.
u8* allocate_pages(size_t count);
// This one is for callers that can refuse. It is null sooner, which leaves some for those that cannot.
u8* try_allocate_pages(size_t count);

}  // namespace farseal::kernel
