// Image format 2's payload: the program's files, arguments and environment. docs/images.md describes it.
#pragma once

#include <array>
#include <string_view>

#include "base/bytes.h"

namespace farseal::kernel {

struct Payload {
  struct Entry {
    u64 path_offset;
    u64 data_offset;  // a file's is whole pages; a link's data is its target
    u64 data_bytes;
    i64 modified;
    u32 path_bytes;
    u32 mode;
  };

  std::string_view text(u64 offset, u64 count) const {
    return {reinterpret_cast<const char*>(this) + offset, count};
  }
  // The program's path, its arguments and then its variables, each ending in a zero byte.
  std::string_view strings() const { return text(sizeof(*this), strings_bytes); }
  std::span<const Entry> entries() const {
    return {reinterpret_cast<const Entry*>(text(entries_offset, 0).data()), entry_count};
  }

  std::array<char, 8> magic;
  u32 format;
  u32 crc32;  // of the rest
  u32 argument_count;
  u32 variable_count;
  u64 strings_bytes;
  u64 entries_offset;
  u64 entry_count;
  u64 bytes;
};
static_assert(sizeof(Payload) == 56 && sizeof(Payload::Entry) == 40);

// Both stop the kernel if the payload is no good. A launcher has checked the sum already.
const Payload& payload_at(u64 physical_address);
void check_sum(const Payload& payload, u64 loaded_bytes);

}  // namespace farseal::kernel
