// Which pager an address belongs to, for every pager in the process.
#pragma once

#include <optional>

#include "dilos/pager.h"

namespace farseal::linux_host {

void add_far_region(std::span<u8> range, dilos::Pager& pager);
void remove_far_region(std::span<u8> range);

// Safe in a signal handler. Nothing if the address is not far; null if it was far in the process that forked
// this one.
std::optional<dilos::Pager*> find_pager(u64 address);

}  // namespace farseal::linux_host
