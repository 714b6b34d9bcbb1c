// What the disk's server does besides serving, when the kernel swaps to it. Both calls throw on failure.
#pragma once

#include <string>

namespace farseal::disk {

// Call it before the disk starts a thread or allocates a table.
void prepare_for_swap();

// Call it once the disk is ready and nbdkit has set its signal handlers, which is at the end of `after_fork`.
// It locks the process in memory, and sends standard error to the kernel's log. From then on, a signal stops
// the server only if the block device at the path `device` is absent or not in use.
void guard_swap(const std::string& device);

}  // namespace farseal::disk
