// What the `farseal` command inherited. A shell and Python change these before the supervisor starts, so the
// launcher records them in a memfd, and names its descriptor in a variable.
#pragma once

#include <cstdint>

namespace farseal::run {

inline constexpr const char* caller_variable = "FARSEAL_CALLER";

// The environment follows it, each entry with its terminating zero.
struct CallerRecord {
  static constexpr uint64_t current_format = 1;

  uint64_t format = current_format;
  uint64_t ignored_signals = 0;  // bit 0 is signal 1
  uint64_t blocked_signals = 0;
  uint64_t closed_streams = 0;  // bit 0 is standard input
};

// rt_sigaction's own argument. The C library's call refuses the two signals that it reserves.
struct KernelSignalAction {
  void (*handler)(int) = nullptr;
  uint64_t flags = 0;
  uint64_t restorer = 0;
  uint64_t mask = 0;
};
inline constexpr int signal_count = 64;

}  // namespace farseal::run
