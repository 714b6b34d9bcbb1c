// What a Linux worker does when it has nothing to run: spin, then share its core, then sleep until a request.
#pragma once

#include <sched.h>

#include "adios/mailbox.h"
#include "base/posix/clock.h"
#include "base/posix/threads.h"
#include "fabric/rnic/device_memory.h"

namespace farseal::linux_host {

class IdleWait {
 public:
  IdleWait(rnic::DeviceMemory& device, adios::Mailbox& mailbox) : device_(device), mailbox_(mailbox) {}

  // As adios::Processor::idle().
  void idle(u64 turns, bool may_sleep) {
    if (turns % turns_per_yield != turns_per_yield - 1) return;
    const u64 now = posix::monotonic_ns();
    if (turns < turns_per_yield) since_ns_ = now;
    if (!mailbox_.close()) return;  // a request must not wait for a worker that has left its core
    if (!may_sleep || now - since_ns_ < spin_before_sleep_ns) {
      sched_yield();
      return;
    }
    // Workers share the flag, so only the RNIC clears it, as it wakes them all.
    device_.server_asleep = 1;
    if (!mailbox_.has_work()) posix::futex_wait(device_.server_asleep, 1);
    since_ns_ = posix::monotonic_ns();
  }

 private:
  static constexpr u64 spin_before_sleep_ns = 50'000'000;
  static constexpr u64 turns_per_yield = 1024;

  rnic::DeviceMemory& device_;
  adios::Mailbox& mailbox_;
  u64 since_ns_ = 0;
};

}  // namespace farseal::linux_host
