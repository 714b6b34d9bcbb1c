// The paths that a guest's program looked for and did not find. If it fails, the launcher says which of them
// the host has.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "base/text.h"

namespace farseal::launch {

// A ring, since the look-up that makes a program fail is among its last. Each path ends in a zero byte.
struct MissingPaths {
  static constexpr size_t ring_bytes = 128 * kib;

  u64 written;
  std::array<char, ring_bytes> ring;

  void add(std::string_view path) {
    for (const char each : path) ring[written++ % ring_bytes] = each;
    ring[written++ % ring_bytes] = '\0';
  }

  // The whole paths that the ring still holds, oldest first. They are a part of `room`.
  std::string_view copy_to(std::span<char, ring_bytes> room) const {
    const u64 end = written;
    const u64 count = std::min<u64>(end, ring_bytes);
    for (u64 index = 0; index < count; ++index) room[index] = ring[(end - count + index) % ring_bytes];
    std::string_view paths(room.data(), count);
    if (end > count) paths.remove_prefix(paths.find('\0') + 1);
    return paths;
  }
};

}  // namespace farseal::launch
