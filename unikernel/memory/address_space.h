// Changes to the program's mappings. Ranges are whole pages below program_end. None of these yields, so each
// is atomic to the program's threads.
#pragma once

#include "unikernel/memory/region_list.h"

namespace farseal::kernel {

inline constexpr u64 lowest_mapping = 0x1'0000;
inline constexpr u64 highest_mapping = 0x7f00'0000'0000;  // for mappings that do not say where

void start_address_space();
const RegionList& regions();

// Replaces whatever is there. The caller maps the pages of a region that is not far.
void map_region(const Region& region);
void unmap_range(u64 start, u64 end);
// The range must be mapped throughout.
void protect_range(u64 start, u64 end, int protection);
// Moves part of one far region to a free range, without fetching it.
void move_range(u64 from, u64 to, u64 bytes);
// The far pages of the range read as zeros again.
void discard_range(u64 start, u64 end);

}  // namespace farseal::kernel
