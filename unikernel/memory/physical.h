// The guest's RAM, in pages. The pager's frames are set aside by count, so the kernel can never starve it.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

// RAM below `image_end` is left alone.
void start_physical_memory(u64 multiboot_information, u64 image_end);

// Stops the kernel if there are not that many.
void reserve_frames(u64 count);
// Not zeroed. At most the reserved number are out at a time.
u8* take_frame();
void release_frame(u8* frame);

// Zeroed, contiguous, and the kernel's for good. Check can_allocate() where there is a way to refuse;
// otherwise running out stops the kernel.
u8* allocate_pages(size_t count);
bool can_allocate(size_t count);

}  // namespace farseal::kernel
