// How much a node can hold, for the embedded one and the daemon alike.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/posix/error.h"

namespace farseal::memnode {

inline u64 ram_bytes() { return static_cast<u64>(sysconf(_SC_PHYS_PAGES)) * page_bytes; }

// Claiming an empty file's space now turns a full file system into an error here instead of a SIGBUS later.
inline void claim_space(int file, u64 bytes, const char* path) {
  if (const int error = posix_fallocate(file, 0, static_cast<off_t>(bytes)); error != 0) {
    posix::checked(ftruncate(file, 0), "empty ", path);
    posix::fail("cannot claim ", bytes, " bytes in ", path, ": ", std::strerror(error));
  }
}

}  // namespace farseal::memnode
