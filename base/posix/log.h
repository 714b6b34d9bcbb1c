#pragma once

#include <unistd.h>

#include "base/text.h"

namespace farseal::posix {

// Logs a line to standard error with a single write, so that lines from different threads do not interleave.
template <typename... Parts>
void log(const Parts&... parts) {
  const BoundedText<1024> line("farseal: ", BoundedText<1000>(parts...), "\n");
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.c_str(), line.view().size());
}

}  // namespace farseal::posix
