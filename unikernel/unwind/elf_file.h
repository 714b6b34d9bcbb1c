// The parts of an ELF file that a backtrace needs. A damaged part reads as an absent one.
#pragma once

#include <elf.h>

#include <optional>
#include <string_view>

#include "unikernel/unwind/cursor.h"

namespace farseal::unwind {

struct Symbol {
  std::string_view name;
  u64 address;
};

// Addresses are the file's own, as it was linked.
class ElfFile {
 public:
  explicit ElfFile(std::span<const u8> bytes);

  std::optional<u64> address_of(u64 offset) const;
  // From there to the end of its segment.
  Cursor bytes_at(u64 address) const;
  Cursor section(std::string_view name) const;
  Cursor segment(u32 type) const;
  std::optional<Symbol> function_covering(u64 address) const;

 private:
  Cursor bytes(u64 offset, u64 size, u64 address = 0) const;
  Cursor contents(const Elf64_Shdr& header) const;
  Elf64_Phdr segment_header(size_t index) const;
  Elf64_Shdr section_header(size_t index) const;
  std::optional<Symbol> search(const Elf64_Shdr& table, u64 address) const;

  std::span<const u8> bytes_;
  Elf64_Ehdr header_;
};

}  // namespace farseal::unwind
