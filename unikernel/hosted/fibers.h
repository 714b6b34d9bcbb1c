// The threads of the hosted code. They cannot be the scheduler's, because a fault may wait for them while it
// holds the kernel lock. So they are fibers, which any core runs in passing: one at a time, each until it
// waits.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

struct Fiber;

// Only fibers have thread-local storage, so only they may throw or call into libstdc++.
Fiber& start_fiber(void (*body)(void*), void* argument);
bool has_finished(const Fiber& fiber);

struct Condition {
  bool (*holds)(const void* state);
  const void* state;
};

// Lets the others run until the condition holds, or the deadline has passed. Returns whether it holds. It is
// looked at again after another fiber has run, or notify_fibers(). The calling
// fiber must hold no spin lock, nor the network's.
bool wait_in_fiber(u64 deadline_ns, Condition condition);

template <typename Predicate>
bool wait_in_fiber(u64 deadline_ns, const Predicate& predicate) {
  return wait_in_fiber(
      deadline_ns,
      Condition{[](const void* state) { return (*static_cast<const Predicate*>(state))(); }, &predicate});
}

// For a fiber that waits for a device, which tells nobody. Outside a fiber it does nothing.
void let_other_fibers_run();

// From any core.
void notify_fibers();

// Runs those that can go on, for a short while, unless another core is doing so. It is cheap otherwise. The
// caller may hold any lock but the cluster's own spin locks.
void run_fibers();
// For each small step of work whose length the program chooses: the kernel takes no interrupts, and a node
// drops the pages of a machine that stays silent. reach(), Transfer, for_each_mapped() and the pager's walks
// see to it for their callers.
void run_fibers_now_and_then();
// When run_fibers() should be called again.
u64 next_fiber_ns();

// For the end of the machine. From then on only this core runs fibers. False if one is running.
bool seize_fibers();
// Calls a function that never returns, on a stack that is no fiber's.
[[noreturn]] void leave_fibers_for(void (*last)());

}  // namespace farseal::kernel
