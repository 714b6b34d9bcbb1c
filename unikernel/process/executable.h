// The two kinds of file that can be executed: scripts and ELF programs. A file may hold anything, and nothing
// here changes the process.
#pragma once

#include <elf.h>

#include <optional>

#include "unikernel/support/heap.h"

namespace farseal::kernel {

inline constexpr size_t script_start_bytes = 256;  // as on Linux

struct Script {
  std::string_view interpreter;  // empty if the line names none, or is cut off within the name
  std::string_view argument;
};
// From at most so many of a file's first bytes. Nothing if it is not a script.
std::optional<Script> parse_script(std::string_view start);

class Contents {
 public:
  virtual u64 size() const = 0;
  // False if the file ends too soon.
  virtual bool read(u64 offset, std::span<u8> bytes) = 0;

 protected:
  ~Contents() = default;
};

// Where a segment goes. The file is mapped from `start` to `file_end`, and zeros from there to `end`.
struct Placement {
  u64 start;
  u64 file_end;
  u64 end;
  u64 zeros_start;  // in the file's last page, or at `file_end`
  u64 file_origin;  // where the file's first byte would be
  int protection;
};

class ElfFile {
 public:
  // Returns what is wrong with the file, or null.
  const char* read(Contents& file);

  // Empty for a static program.
  std::string_view interpreter() const { return interpreter_.text(); }
  int stack_protection() const;
  std::span<const Elf64_Phdr> segments() const { return segments_.as<const Elf64_Phdr>(); }

  // What is added to the file's addresses.
  u64 base_as_program() const;
  u64 base_as_interpreter() const;
  // These are before that.
  u64 entry() const { return header_.e_entry; }
  u64 segment_table() const;
  u64 end() const { return end_; }

 private:
  bool is_position_independent() const { return header_.e_type == ET_DYN; }
  const char* read_interpreter(const Elf64_Phdr& segment, Contents& file);
  const char* check_segment(const Elf64_Phdr& segment, u64 file_bytes);

  Elf64_Ehdr header_{};
  Buffer segments_;
  Buffer interpreter_;
  u64 end_ = 0;
};

// Nothing for a segment that takes no memory.
std::optional<Placement> place_segment(const Elf64_Phdr& segment, u64 base);

}  // namespace farseal::kernel
