// Serving a fault on the thread that took it.
#pragma once

#include <csignal>

namespace farseal::linux_host {

// From now on a SIGBUS in a far region is a page fault for that region's pager, and any other is the
// program's.
void take_fault_signal();

// For a SIGBUS handler. False if the signal was no fault in a far region.
bool serve_fault_signal(const siginfo_t& info, void* context);

}  // namespace farseal::linux_host
