// What the disk's server does besides serving, when the kernel swaps to it.
#pragma once

#include <csignal>

namespace farseal::disk {

// Call it before the disk starts a thread or allocates a table. It can throw. `device` is the
// path by which the block device will be found while the kernel may swap to it.
void prepare_for_swap(const char* device);

// Call it once the disk is ready. It locks the process in memory and sends standard error to the kernel's
// log, or throws.
void guard_swap();

// Refuses each of the signals, which every thread must block, for as long as the block device at the path
// `device` is in use. Returns on the first that comes when it is idle or absent.
void wait_for_allowed_stop(const sigset_t& signals, const char* device);

// Call it when the kernel's connection has ended. If the kernel still swaps to the device, it logs that the
// pages are lost and ends the process.
void note_disconnection(const char* device);

}  // namespace farseal::disk
