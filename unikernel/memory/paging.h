// The kernel's pager, and what it needs around it.
#pragma once

#include "dilos/pager.h"
#include "unikernel/machine/multiboot.h"

namespace farseal::kernel {

// Without a link of its own, it uses the launcher's RNIC.
void start_paging(const BootFacts& facts, fabric::Link* link);
Platform& kernel_platform();
dilos::Pager& pager();
// After the pager's cap has moved.
void fit_host_to_cap();

// The program's memory is as large as the memory nodes'.
struct FarMemory {
  u64 total;
  u64 free;
};
FarMemory far_memory();

// The same memory, with the RNIC's name for it.
DmaBuffer for_rnic(u8* memory);

}  // namespace farseal::kernel
