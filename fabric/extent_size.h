#pragma once

#include "crypto/page_format.h"

namespace farseal::fabric {

// The unit in which a pager takes memory and gives it back, stripes and rebuilds: the slots that fit one
// chunk.
inline constexpr u64 paging_chunk_bytes = mib;
inline constexpr u64 slots_per_extent = paging_chunk_bytes / secure::sealed_bytes;
inline constexpr u64 extent_bytes = slots_per_extent * secure::sealed_bytes;

// The most far memory that one pager can have, since its slots are numbered in 32 bits.
inline constexpr u64 largest_far_bytes = 16'000 * gib;

// Counter trees write their slots in pieces of this size, each of which is checked and repaired by itself.
inline constexpr u64 piece_bytes = 152;

// One for rebuilding, and one for each queue pair that the software RNIC has.
inline constexpr u32 paging_channels = 32;

}  // namespace farseal::fabric
