#pragma once

#include <unistd.h>

#include <atomic>

#include "base/text.h"

namespace farseal::posix {

// For a process that passes another program's output on to its own standard error, and sets this.
inline constinit std::atomic<bool> errors_end_within_line{false};

// Logs a line to standard error with a single write, so that lines from different threads do not interleave.
template <typename... Parts>
void log(const Parts&... parts) {
  const char* start = errors_end_within_line.exchange(false) ? "\nfarseal: " : "farseal: ";
  const BoundedText<1024> line(start, BoundedText<1000>(parts...), "\n");
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.c_str(), line.view().size());
}

}  // namespace farseal::posix
