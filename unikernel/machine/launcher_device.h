// The ivshmem device through which a guest reaches its launcher and its RNIC.
#pragma once

#include "launch/shared_block.h"
#include "unikernel/machine/pci.h"

namespace farseal::kernel {

inline constexpr u32 ivshmem = 0x1110'1af4;  // its PCI identity
inline constexpr u32 ivshmem_memory_bar = 2;

struct LauncherDevice {
  explicit LauncherDevice(PciDevice device);
  void ring(u32 vector) const;

  launch::SharedBlock* block;
  volatile u32* doorbell;
};

// On a machine with no such device, the kernel keeps a block of its own, and shares it with nobody.
void find_launcher();

bool has_launcher();
launch::SharedBlock& shared_block();
// The one operation on the device that leaves the guest.
void ring_launcher(u32 vector);
void wipe_own_secrets();

}  // namespace farseal::kernel
