#pragma once

#include "bench/explicit/environment.h"

namespace farseal::bench {

// open_environment() in the unikernel. Null on Linux.
std::unique_ptr<Environment> open_guest_environment(const std::optional<launch::Options>& options);

}  // namespace farseal::bench
