#pragma once

#include "bench/measure.h"

namespace farseal::bench {

// The steps in which a core meets the software RNIC or its cipher, with no pager or scheduler: on a bare
// queue pair over a 3.3 µs link, to a pool of that many pages.
std::vector<Case> ring_cases(size_t pages);

}  // namespace farseal::bench
