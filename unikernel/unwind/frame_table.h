// Finds a function's record in .eh_frame, whose format is in the Linux Standard Base, "Exception Frames".
#pragma once

#include <optional>

#include "unikernel/unwind/cursor.h"
#include "unikernel/unwind/elf_file.h"

namespace farseal::unwind {

// What many functions share: a CIE.
struct CommonRecord {
  u64 code_factor = 0;
  u64 data_factor = 0;
  u8 pointer_encoding = 0;
  bool has_augmentation = false;
  bool is_signal_frame = false;
  Cursor instructions;
};

// An FDE, with its CIE.
struct FunctionRecord {
  CommonRecord common;
  u64 start = 0;
  Cursor instructions;
};

std::optional<FunctionRecord> find_record(const ElfFile& file, u64 address);

}  // namespace farseal::unwind
