// Image format 3's payload: the program's files, arguments and environment. docs/images.md describes it.
#pragma once

#include <array>
#include <string_view>

#include "base/text.h"

namespace farseal::kernel {

// Its methods are for one that has passed both checks below.
struct Payload {
  struct Entry {
    // It came by --file, itself or inside a folder. A change would be lost, so the kernel refuses it.
    static constexpr u16 protected_flag = 1;
    // It came by --file with :scratch: the user expects to lose any change.
    static constexpr u16 scratch_flag = 2;

    u64 path_offset;
    u64 data_offset;  // a file's is whole pages; a link's data is its target
    u64 data_bytes;
    i64 modified;
    u32 path_bytes;
    u16 mode;
    u16 flags;  // one of the above, or none
  };
  struct Strings {
    std::string_view path;       // the program's
    std::string_view arguments;  // each ends in a zero byte
    std::string_view variables;  // likewise
  };

  std::string_view text(u64 offset, u64 count) const {
    return {reinterpret_cast<const char*>(this) + offset, count};
  }
  Strings strings() const;
  std::string_view working_folder() const;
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

// Each returns what is wrong, or nothing. The first reads only the header, and comes first.
Text fault_in_header(const Payload& payload);
Text fault_in_contents(const Payload& payload, u64 loaded_bytes, bool checks_sum);

}  // namespace farseal::kernel
