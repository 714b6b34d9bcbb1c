#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::linux_host {

// A signal's action and mask as Linux has them, which is not as the C library does.
struct KernelAction {
  void* handler;
  u64 flags;
  void (*restorer)();
  u64 mask;
};

// SIGBUS and SIGSYS, in such a mask.
inline constexpr u64 watch_signals = u64{1} << (7 - 1) | u64{1} << (31 - 1);

// Whether a system call is known to leave far memory, those two signals and the number of threads alone, and
// to do the same inside a signal handler as outside.
bool is_harmless_call(u64 number, const std::array<u64, 6>& arguments);

}  // namespace farseal::linux_host
