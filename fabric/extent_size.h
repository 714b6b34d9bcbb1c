#pragma once

#include "secure_path/page_format.h"

namespace farseal::fabric {

// The unit in which a tenant asks for memory, stripes and rebuilds. So many slots make whole pages.
inline constexpr u64 slots_per_extent = 256;
inline constexpr u64 extent_bytes = slots_per_extent * secure::sealed_bytes;
static_assert(extent_bytes % page_bytes == 0);

}  // namespace farseal::fabric
