#pragma once

namespace farseal::linux_host {

// From now on a SIGBUS in a far region is a page fault for that region's pager.
void take_fault_signal();

}  // namespace farseal::linux_host
