// The ivshmem device through which the guest reaches its launcher and its RNIC.
#pragma once

#include "launch/shared_block.h"

namespace farseal::kernel {

// Stops the kernel if there is no such device.
void find_launcher();

bool has_launcher();
launch::SharedBlock& shared_block();
// The one operation on the device that leaves the guest.
void ring_launcher(u32 vector);

}  // namespace farseal::kernel
