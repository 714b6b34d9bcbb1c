// What a thread does between polls of the pager, when it has nothing else to do. It spins while pages have
// been arriving sooner than a sleep and a wake-up would take. On a slow link or a busy host it sleeps.
#pragma once

#include "base/spin_account.h"
#include "dilos/pager.h"

namespace farseal::linux_host {

// Safe in a signal handler.
class TransferWait {
 public:
  struct Awaited {
    std::optional<size_t> lane;
    bool with_writebacks = false;
    int also = -1;  // a descriptor that ends a sleep too
  };

  // `turns` counts from 0 at the start of each wait. False if there is nothing to sleep on, and the caller
  // must share its core in some other way.
  bool wait(dilos::Pager& pager, const Awaited& awaited, u64 turns);

 private:
  static constexpr u64 longest_spin_ns = 40'000;

  SpinAccount spinning_{longest_spin_ns};
  u64 polled_ns_ = 0;
  bool has_chosen_ = false;
};

}  // namespace farseal::linux_host
