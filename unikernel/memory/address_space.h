// Changes to the program's mappings. Ranges are whole pages below program_end. None of these yields, and each
// has reached every core when it returns.
#pragma once

#include "unikernel/memory/region_list.h"

namespace farseal::kernel {

inline constexpr u64 lowest_mapping = 0x1'0000;
inline constexpr u64 highest_mapping = 0x7f00'0000'0000;  // for mappings that do not say where
inline constexpr size_t most_regions = 65536;             // as Linux allows

void start_address_space();
const RegionList& regions();

// Replaces whatever is there.
void map_region(const Region& region);
void unmap_range(u64 start, u64 end);
// The range must be mapped throughout.
void protect_range(u64 start, u64 end, int protection);
// Holes are passed over. This brings no page in.
void lock_range(u64 start, u64 end, Locking locking);
// For a fault on no mapping. True if one with MAP_GROWSDOWN now reaches the address. It takes the kernel
// lock.
bool grow_down_to(u64 address);
// Moves part of one region to a free range, without fetching it.
void move_range(u64 from, u64 to, u64 bytes);
// The range reads as zeros again, or as its file.
void discard_range(u64 start, u64 end);

}  // namespace farseal::kernel
