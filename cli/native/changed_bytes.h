// Writes what a guest has stored in its copy of a file's page.
#pragma once

#include <sys/types.h>

#include "base/bytes.h"

namespace farseal::cli {

// Writes only the bytes that differ, since another process may be writing the others. `offset` starts a page,
// and the two spans have one length, of at most a page. Throws Refusal.
void write_changed_bytes(int file, off_t offset, std::span<const u8> before, std::span<const u8> after);

}  // namespace farseal::cli
