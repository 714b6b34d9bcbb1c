// The kernel's pager, and the kernel as its host.
#pragma once

#include "dilos/pager.h"

namespace farseal::kernel {

void start_paging();
Platform& kernel_platform();
dilos::Pager& pager();

}  // namespace farseal::kernel
