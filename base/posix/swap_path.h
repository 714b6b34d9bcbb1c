// For a process that the kernel's own swapping waits for, and which must therefore never wait for swap.
#pragma once

#include "base/bytes.h"

namespace farseal::posix {

// Makes threads that start from now on, and the heap, small enough to lock.
void limit_stacks_and_heap();

// From now on the range is locked only where it is touched. Call it before join_swap_path().
void lock_when_touched(std::span<u8> range);

// False without CAP_SYS_RESOURCE.
bool spare_from_oom_killer();

// Locks all present and future memory, keeps the OOM killer away, and sets emergency memory aside. Every
// thread becomes real-time, and an I/O flusher, whose allocations start no I/O; others may see EINTR once. It
// throws without CAP_SYS_RESOURCE, CAP_SYS_NICE and CAP_IPC_LOCK.
void join_swap_path();

}  // namespace farseal::posix
