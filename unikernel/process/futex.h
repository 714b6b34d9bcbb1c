// Waiting for another thread, or for a time. Deadlines are in monotonic_ns().
#pragma once

#include "unikernel/machine/clock.h"

namespace farseal::kernel {

inline constexpr u32 any_futex_bits = ~u32{0};

// Parks the thread. False if the deadline came first.
bool futex_wait(u64 address, u32 bits, u64 deadline);
inline void sleep_until(u64 deadline) { futex_wait(0, 0, deadline); }

// Both return how many waiters they took.
u32 futex_wake(u64 address, u32 limit, u32 bits);
u32 futex_requeue(u64 from, u64 to, u32 limit);

void expire_futex_waits();
// May be earlier than any real one.
u64 next_futex_deadline();

}  // namespace farseal::kernel
