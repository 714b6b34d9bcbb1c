// The program's threads. Each is a unithread of the one adios::Scheduler, with a kernel stack of its own, so
// any of them can yield in a fault with no more care than a preempted thread needs.
#pragma once

#include "adios/dispatcher.h"
#include "unikernel/machine/trap_frame.h"

namespace farseal::kernel {

inline constexpr u32 process_id = 1;

// The top of a thread's kernel stack.
struct Thread : adios::Unithread {
  TrapFrame& frame() { return reinterpret_cast<TrapFrame*>(round_down(reinterpret_cast<u64>(this), 64))[-1]; }

  u32 id = 0;
  u64 thread_pointer = 0;
  u64 clear_id_address = 0;  // zeroed and woken when the thread exits
  u64 blocked_signals = 0;
  u64 pending_signals = 0;
  u64 request_tag = 0;  // of the request that it is answering
  dilos::Prefetcher prefetcher;
  std::array<char, 16> name{"farseal"};
};

// Exits the guest when the last thread has gone.
[[noreturn]] void run_threads(adios::Scheduler::Body first_thread);

// Null if there is no memory for one. It does not run until start_thread().
Thread* create_thread();
void start_thread(Thread& thread);
[[noreturn]] void exit_thread(int status);
// Null if there is no such thread.
Thread* find_thread(u32 id);
// Null if every thread blocks all of `signals`.
Thread* find_thread_accepting(u64 signals);

Thread& current_thread();
adios::Scheduler& scheduler();
adios::Mailbox& mailbox();

// The timer's interrupt.
void end_time_slice();

}  // namespace farseal::kernel
