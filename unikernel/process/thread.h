// One of the program's threads. Each is a unithread with a kernel stack of its own, so any of them can yield
// in a fault with no more care than a preempted thread needs.
#pragma once

#include <sched.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "adios/unithread.h"
#include "dilos/prefetcher.h"
#include "unikernel/machine/trap_frame.h"
#include "unikernel/process/credentials.h"
#include "unikernel/support/heap.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

inline constexpr u32 process_id = 1;

struct QueuedSignal : OnHeap {
  siginfo_t info;
  Link<QueuedSignal> link;
};

struct PendingSignals {
  u64 set = 0;
  List<QueuedSignal> queue;  // lacks those for which there was no memory
};

struct Priority {
  static int clamp(int nice) { return std::clamp(nice, -20, 19); }

  u8 policy = SCHED_OTHER;
  bool resets_on_fork = false;
  int nice = 0;
};

// It lies at the top of its stack. The kernel lock guards whatever another thread may look at.
struct Thread : adios::Unithread {
  enum class State : u8 { awake, asleep, asleep_through_signals };

  TrapFrame& frame() { return reinterpret_cast<TrapFrame*>(round_down(reinterpret_cast<u64>(this), 64))[-1]; }

  Link<Thread> link;
  u32 id = 0;
  u64 started_ns = 0;
  std::array<char, 16> name{};
  u64 thread_pointer = 0;
  u64 clear_id_address = 0;  // zeroed and woken when the thread exits
  u64 robust_list = 0;
  Credentials credentials;

  State state = State::awake;
  u32 core = 0;
  u64 allowed_cores = 0;
  Priority priority;
  bool is_moving = false;    // to `core`, once it has left the one that it is on
  bool has_fetched = false;  // since it was given the core
  bool is_doomed = false;    // by another's execve()
  // Twice its CPU time; or, while it runs, one more than twice the moment at which that would have been 0.
  std::atomic<u64> cpu_clock{0};

  std::atomic<bool> needs_attention{false};  // before it returns to the program
  bool may_restart = false;                  // its call, if that was interrupted
  u64 blocked = 0;
  u64 awaited_signals = 0;
  std::optional<u64> blocked_after_call;
  PendingSignals pending;
  stack_t signal_stack{};

  bool is_serving = false;
  u64 request_tag = 0;  // of the request that it is answering
};

}  // namespace farseal::kernel
