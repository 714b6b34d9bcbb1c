#include "unikernel/process/futex.h"

#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

struct Waiter {
  Thread& thread;
  u64 address;
  u32 bits;
  u64 deadline;
  bool woken = false;
  Waiter* next = nullptr;
};

constinit LinkedQueue<Waiter> waiters;
u64 earliest_deadline = never;

}  // namespace

bool futex_wait(u64 address, u32 bits, u64 deadline) {
  Waiter waiter{current_thread(), address, bits, deadline};
  waiters.push_back(waiter);
  earliest_deadline = std::min(earliest_deadline, deadline);
  scheduler().park();
  return waiter
      .woken;  // NOLINT(clang-analyzer-core.StackAddressEscape): whoever woke it took it off the queue
}

u32 futex_wake(u64 address, u32 limit, u32 bits) {
  u32 count = 0;
  waiters.sift([&](Waiter& waiter) {
    if (count == limit || waiter.address != address || (waiter.bits & bits) == 0) return false;
    ++count;
    waiter.woken = true;
    scheduler().wake(waiter.thread);
    return true;
  });
  return count;
}

u32 futex_requeue(u64 from, u64 to, u32 limit) {
  u32 count = 0;
  for (Waiter* waiter = waiters.front(); waiter != nullptr && count < limit; waiter = waiter->next) {
    if (waiter->address != from) continue;
    waiter->address = to;
    ++count;
  }
  return count;
}

void expire_futex_waits() {
  if (earliest_deadline == never) return;
  const u64 now = monotonic_ns();
  if (now < earliest_deadline) return;
  earliest_deadline = never;
  waiters.sift([&](Waiter& waiter) {
    if (waiter.deadline <= now) {
      scheduler().wake(waiter.thread);
      return true;
    }
    earliest_deadline = std::min(earliest_deadline, waiter.deadline);
    return false;
  });
}

u64 next_futex_deadline() { return earliest_deadline; }

}  // namespace farseal::kernel
