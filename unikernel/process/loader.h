// Maps an ELF program as Linux would.
#pragma once

#include <elf.h>

#include "unikernel/files/regular_file.h"

namespace farseal::kernel {

class ElfFile {
 public:
  // Changes nothing. Returns what is wrong with the file, or null.
  const char* read(RegularFile& file);

  // Empty for a static program.
  std::string_view interpreter() const { return interpreter_.text(); }
  bool is_position_independent() const { return header_.e_type == ET_DYN; }
  int stack_protection() const;
  u64 segment_count() const { return header_.e_phnum; }

  // These addresses are before the base is added.
  u64 entry() const { return header_.e_entry; }
  u64 segment_table() const;
  u64 end() const { return end_; }

  void map(u64 base) const;

 private:
  std::span<const Elf64_Phdr> segments() const { return segments_.as<const Elf64_Phdr>(); }
  const char* check_segment(const Elf64_Phdr& segment);

  Ref<RegularFile> file_;
  Elf64_Ehdr header_{};
  Buffer segments_;
  Buffer interpreter_;
  u64 end_ = 0;
};

}  // namespace farseal::kernel
