// The births and deaths of threads. All of this needs the kernel lock.
#pragma once

#include "unikernel/process/thread.h"

namespace farseal::kernel {

inline constexpr u32 thread_id_end = 1 << 22;  // as on Linux; futexes and clocks need the bits above

u32 last_thread_id();
const List<Thread>& all_threads();
// Null if there is no such thread.
Thread* find_thread(u32 id);

// Null if there is no memory for one. It does not run until start_thread().
Thread* create_thread();
// The same, for the kernel's own work. The program cannot see or signal that thread, and it never ends.
Thread* create_kernel_thread();
// The guest exits with its last thread.
[[noreturn]] void exit_thread(int status);
// For the scheduler, once it has left the thread's stack.
void recycle_stack(Thread& thread);

// Leaves the caller as the first and only thread. False if it was itself ended meanwhile, or cannot be alone.
bool end_other_threads();

u64 cpu_time_ns(const Thread& thread);
u64 process_cpu_time_ns();

struct CpuClock {
  // Nothing unless that is the id of one, and its thread is there.
  static std::optional<CpuClock> called(int clock);
  // Nothing once the thread has ended.
  std::optional<u64> read() const;

  u32 thread_id;  // 0 for the whole process
};

}  // namespace farseal::kernel
