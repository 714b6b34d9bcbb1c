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

// One for rebuilding, and one for each of a pager's queue pairs. A node spends a window on each channel of
// each chunk, so only a machine with cores for many lanes asks for them all.
inline constexpr u32 most_paging_channels = 32;
constexpr u32 paging_channels(size_t cores) { return cores <= 8 ? 17 : most_paging_channels; }

}  // namespace farseal::fabric
