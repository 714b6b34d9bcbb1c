// The process's table of open files.
#pragma once

#include "unikernel/files/file.h"

namespace farseal::kernel {

inline constexpr u32 most_descriptors = 1 << 20;

// RLIMIT_NOFILE.
u32 descriptor_limit();
// One more than the highest that may be open.
u32 descriptor_end();

bool has_free_descriptor();
// Null if it is not open.
Ref<File> find_file(int descriptor);
// Null too if it was opened with O_PATH.
Ref<File> find_usable_file(int descriptor);

// These return the descriptor or -errno. A null file is one for which there was no memory.
i64 add_descriptor(const Ref<File>& file, bool close_on_exec, u32 lowest = 0);
i64 replace_descriptor(int descriptor, const Ref<File>& file, bool close_on_exec);
// Both or neither, into an array of the program's. Returns 0 or -errno.
i64 add_descriptor_pair(const Ref<File>& first, const Ref<File>& second, bool close_on_exec, u64 address);

i64 close_descriptor(int descriptor);
// It must be open.
bool& closes_on_exec(int descriptor);
void close_on_exec();

}  // namespace farseal::kernel
