// The kernel's pager, and the kernel as its host.
#pragma once

#include "dilos/pager.h"

namespace farseal::kernel {

void start_paging();
dilos::Pager& pager();
// For shutdown; safe at any stage of start-up.
void wipe_secrets();

}  // namespace farseal::kernel
