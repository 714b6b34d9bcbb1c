// Sealed blocks beside unsealed ones, through the public calls.
#pragma once

#include "bench/measure.h"

namespace farseal::bench {

// Each case gives the time of one call, or of an update's two. The node needs 32 MiB free.
std::vector<Case> block_cases(const std::string& url);

}  // namespace farseal::bench
