#pragma once

#include "base/bytes.h"

namespace farseal::bench {

// Times one sealed READ or WRITE at a time through the secure path, by each engine, and prints JSON.
void print_latencies(u64 link_delay_ns);

}  // namespace farseal::bench
