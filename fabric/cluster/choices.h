// What a user can choose about a cluster. It is freestanding, because the table of options names these.
#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::fabric {

inline constexpr size_t max_nodes = 64;
inline constexpr u64 max_replicas = 4;

// Who hands out a node's memory: its RNIC, where that has chains; its CPU; or its CPU, in large grants that
// the tenant keeps.
enum class Allocation : u8 { onesided, rpc, fixed };
inline constexpr std::array<const char*, 3> allocation_names{"onesided", "rpc", "static"};

}  // namespace farseal::fabric
