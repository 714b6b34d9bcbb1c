// Which thread runs where. Each core has an adios::Scheduler with its own queues. A thread goes to the least
// loaded core when it starts or wakes, and moves at a tick if another core has much less to do.
#pragma once

#include "adios/scheduler.h"
#include "unikernel/machine/spinning.h"
#include "unikernel/process/thread.h"

namespace farseal::kernel {

// The first core calls both; the others then call the second.
void start_scheduling();
[[noreturn]] void run_core();

adios::Scheduler& scheduler();
adios::Scheduler& scheduler_of(size_t core);
Thread& current_thread();

// How long the thread may keep its core while others wait. Each step of niceness takes a fifth off.
u64 time_slice_of(const Thread& thread);

struct CoreActivity {
  u64 busy_ns;  // in the program's threads
  u64 switches;
};
CoreActivity activity_of(size_t core);

// These need the kernel lock, which a thread gives up while it is off its core.
void start_thread(Thread& thread, adios::Scheduler::Body body);
void sleep_as(Thread::State state);
// Does nothing to a thread that is awake.
void wake(Thread& thread);
// Makes a thread look at its signals soon, asleep or not.
void alert(Thread& thread);
void yield_core();
// Also moves the caller, if it is no longer allowed where it is.
void move_if_not_allowed();
[[noreturn]] void finish_thread();

// For a thread that has fetched a page again. A slow fetch would otherwise use up its turn, every time,
// before the instruction could run.
void renew_time_slice();

// On the way back to the program. An interrupt gives the core's other work a turn.
void after_interrupt();
void give_way_to_woken_thread();

}  // namespace farseal::kernel
