// Image format 1's payload, which follows the kernel in its file. cli/farseal/image.py writes it.
#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::kernel {

inline constexpr u32 image_format = 1;
inline constexpr std::array<char, 8> image_magic{"FARSEAL"};

// The arguments and then the environment follow, each string ending in a zero byte.
struct Payload {
  std::array<char, 8> magic;
  u32 format;
  u32 crc32;  // of the rest of the file; the launcher checks it
  u32 argument_count;
  u32 variable_count;
  u64 strings_bytes;
  u64 program_offset;  // from the payload's start; whole pages
  u64 program_bytes;

  std::span<const u8> strings() const { return {reinterpret_cast<const u8*>(this + 1), strings_bytes}; }
  std::span<const u8> program() const {
    return {reinterpret_cast<const u8*>(this) + program_offset, program_bytes};
  }
};
static_assert(sizeof(Payload) == 48);

}  // namespace farseal::kernel
