// Waiting for another thread, by address. All of this needs the kernel lock.
#pragma once

#include "unikernel/process/thread.h"

namespace farseal::kernel {

inline constexpr u32 any_futex_bits = ~u32{0};

// What stands for the address of a word that is not private: in a shared mapping, its place in the file.
u64 shared_futex_key(u64 address);

// Returns 0, -ETIMEDOUT or -EINTR.
i64 futex_wait(u64 address, u32 bits, u64 deadline);

// Both return how many waiters they took.
u32 futex_wake(u64 address, u32 limit, u32 bits);
u32 futex_requeue(u64 from, u64 to, u32 limit);

// Marks the robust mutexes that an exiting thread holds, and wakes a waiter for each.
void release_robust_futexes(const Thread& thread);

// How many threads are asleep here with no deadline.
u32 endless_futex_waits();

}  // namespace farseal::kernel
