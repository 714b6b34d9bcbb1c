// The host's folders that --share has given the guest, as the rest of the kernel meets them.
#pragma once

#include "unikernel/files/file.h"
#include "unikernel/memory/region_list.h"
#include "unikernel/shares/host_call.h"

namespace farseal::kernel {

// Before the first thread starts.
void mount_shares();
// Writes what the program has stored in its mappings. It keeps the kernel lock, and no thread runs
// afterwards.
void close_shares();

// For the end of a system call: does on the host what closing and unmapping have left to do. It may sleep.
void tidy_shares();

// These sleep if the file is a shared one, and otherwise do nothing. They return 0 or -errno.
// For mmap(), which maps the region before it next sleeps.
i64 prepare_mapping(const File& file, const Region& region, u64 offset, u64 bytes);
// msync(), on a range of the program's addresses.
i64 synchronise_mapped(u64 start, u64 end, int flags);
// `kind` is O_SYNC for fsync(), and O_DSYNC for fdatasync().
i64 synchronise_file(const File& file, int kind);
void synchronise_shares();

}  // namespace farseal::kernel
