// Reading the tables that a loader or the firmware has left in memory. They may be damaged.
#pragma once

#include "unikernel/support/views.h"

namespace farseal::kernel {

// Gives so many bytes at a physical address, or none if they are out of reach.
using PhysicalReader = std::span<u8> (*)(u64 address, u64 bytes);

// What the direct map can hold.
inline constexpr u64 physical_limit = u64{1} << 46;

// 0 if the table ends too soon.
template <typename T>
T field_of(std::span<const u8> table, u64 offset) {
  return fits_within(offset, sizeof(T), table.size()) ? load<T>(&table[offset]) : 0;
}

// As much of it as the table has.
template <typename Byte>
std::span<Byte> part_of(std::span<Byte> table, u64 offset, u64 bytes) {
  table = table.subspan(std::min(offset, table.size()));
  return table.first(std::min(bytes, table.size()));
}

}  // namespace farseal::kernel
