// Maps an ELF program as Linux would.
#pragma once

#include "unikernel/files/regular_file.h"
#include "unikernel/process/executable.h"

namespace farseal::kernel {

// Changes nothing. Returns 0, or -ENOEXEC and says why in `fault`.
i64 read_elf(RegularFile& file, std::string_view path, ElfFile& elf, Text& fault);
void map_elf(RegularFile& file, const ElfFile& elf, u64 base);

}  // namespace farseal::kernel
