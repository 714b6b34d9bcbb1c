#pragma once

#include "farseal.h"

namespace farseal::bench {

// Times one sealed READ or WRITE at a time through the secure path, by each engine, and prints JSON.
void print_latencies(farseal_options options);

}  // namespace farseal::bench
