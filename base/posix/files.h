// Guards against exposing or destroying the files that Farseal writes.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "base/posix/error.h"

namespace farseal::posix {

// Throws if the two paths lead to one regular file.
inline void refuse_overwrite(const char* output, const char* input) {
  struct stat written {};
  struct stat read {};
  if (stat(output, &written) != 0 || stat(input, &read) != 0) return;
  if (S_ISREG(written.st_mode) && written.st_dev == read.st_dev && written.st_ino == read.st_ino)
    fail(output, " is the same file as ", input, "; write to another");
}

// Makes the file private to its owner if it is open to all users. This is for a file that existed before we
// opened it, and so has a mode that we did not choose.
inline void keep_from_others(int file, const char* path) {
  struct stat status {};
  checked(fstat(file, &status), "examine ", path);
  if ((status.st_mode & S_IRWXO) != 0)
    checked(fchmod(file, status.st_mode & S_IRWXU), "keep other users out of ", path);
}

// Replaces a small file's text, or writes to a stream. Disk space is reserved first, so a full disk leaves
// the old text whole. It allocates nothing, which suits a process that is ending.
[[nodiscard]] inline bool overwrite(int file, std::string_view text) {
  const auto bytes = static_cast<off_t>(text.size());
  struct stat status {};
  if (fstat(file, &status) != 0) return false;
  if (!S_ISREG(status.st_mode)) return write(file, text.data(), text.size()) == bytes;
  if (fallocate(file, FALLOC_FL_KEEP_SIZE, 0, bytes) != 0 && errno != EOPNOTSUPP) return false;
  return pwrite(file, text.data(), text.size(), 0) == bytes && ftruncate(file, bytes) == 0;
}

}  // namespace farseal::posix
