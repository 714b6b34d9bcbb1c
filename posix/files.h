// Care for the files that we write.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "posix/descriptor.h"
#include "posix/error.h"

namespace farseal::posix {

// Throws if the two paths lead to one regular file. `input` may be null.
inline void refuse_overwrite(const char* output, const char* input) {
  struct stat written {};
  struct stat read {};
  if (input == nullptr || stat(output, &written) != 0 || stat(input, &read) != 0) return;
  if (S_ISREG(written.st_mode) && written.st_dev == read.st_dev && written.st_ino == read.st_ino)
    fail(output, " is the same file as ", input, "; write to another");
}

// For a file that was there before we opened it, and so has a mode that we did not choose.
inline void keep_from_others(int file, const char* path) {
  struct stat status {};
  checked(fstat(file, &status), "examine ", path);
  if ((status.st_mode & S_IRWXO) != 0)
    checked(fchmod(file, status.st_mode & S_IRWXU), "keep other users out of ", path);
}

// Replaces a small file's text. Room is found first, so a full disk leaves the old text whole. It allocates
// nothing, which suits a process that is ending.
[[nodiscard]] inline bool overwrite(const char* path, std::string_view text) {
  const Descriptor file(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  const auto bytes = static_cast<off_t>(text.size());
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return false;
  const bool is_regular = S_ISREG(status.st_mode);
  if (is_regular && fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, bytes) != 0 && errno != EOPNOTSUPP)
    return false;
  return write(file.get(), text.data(), text.size()) == bytes &&
         (!is_regular || ftruncate(file.get(), bytes) == 0);
}

}  // namespace farseal::posix
