// How busy the cores have been. All of this needs the kernel lock.
#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::kernel {

inline constexpr unsigned load_fraction_bits = 16;

// The threads that are running, ready to, or waiting for a page.
u32 awake_threads();
// Their number, averaged over 1, 5 and 15 minutes, in fixed point.
const std::array<u64, 3>& load_averages();
// At a tick.
void sample_load();

}  // namespace farseal::kernel
