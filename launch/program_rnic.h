// A software RNIC that the launcher gives to a guest's program, as a card's virtual function is given to a
// process. It has its own keys, DMA memory and memory nodes, and reaches nothing of the kernel's. Only
// `farseal figures` gives one, to programs of the same build, so these calls are no lasting interface.
#pragma once

#include "launch/shared_block.h"

namespace farseal::launch {

// RNIC N is two ivshmem devices: its shared block in this PCI slot plus 2N, and its DMA memory in the next.
inline constexpr u32 first_program_rnic_slot = 16;
inline constexpr u32 most_program_rnics = 8;

struct ProgramRnic {
  SharedBlock* block;
  u8* dma_memory;  // system calls take no buffer from either
};

// The unikernel's system calls for them. Each takes the RNIC's number first, and gives ENODEV if the machine
// has no such RNIC.
enum ProgramRnicCall : long {
  // (number, ProgramRnic*) -> 0. Maps it, for as long as the guest runs.
  call_map_rnic = 0xFA100,
  // (number, vector) -> 0. Rings its doorbell.
  call_wake_rnic,
  // (number) -> 0, once it has a request, has cleared `server_asleep`, or has been asked to finish.
  call_await_rnic,
};

}  // namespace farseal::launch
