// What the fault handler knows about the thread, or unithread, that it interrupted.
#pragma once

#include <unistd.h>

#include "adios/scheduler.h"
#include "linux/transfer_wait.h"

namespace farseal::linux_host {

struct ThreadState {
  adios::Scheduler* scheduler = nullptr;  // set in a unithread
  dilos::Pager* scheduler_pager = nullptr;
  u64 workers_signal_mask = 0;
  volatile bool in_handler = false;  // a unithread that is running the program's code and not ours
  int locks_held = 0;

  TransferWait wait;
  u32 lane = 0;  // 0 until the first fault
  u32 id = 0;    // the same
  u64 last_futile_page = 0;
  u32 futile_faults = 0;

  // Gives the lane, which for a unithread is its scheduler's.
  size_t lane_in(const dilos::Pager& pager) {
    static constinit std::atomic<u32> lanes_given{0};
    if (id == 0) id = gettid();
    if (scheduler_pager == &pager) return scheduler->lane();
    if (lane == 0) lane = ++lanes_given;
    return lane;
  }
};

// A unithread has its own, since it has its own thread-local storage. The model needs no call to reach it.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState this_thread;

}  // namespace farseal::linux_host
