#pragma once

#include "base/platform.h"
#include "base/spin_lock.h"

namespace farseal {

// For a lock whose holder may be waiting for a memory node. A waiter lets other threads have its core.
class [[nodiscard]] LockedPatiently {
 public:
  LockedPatiently(SpinLock& lock, Platform& platform) : lock_(lock) {
    for (u64 turns = 0; !lock_.try_lock(); ++turns) platform.relax(turns);
  }
  ~LockedPatiently() { lock_.unlock(); }
  LockedPatiently(const LockedPatiently&) = delete;
  LockedPatiently& operator=(const LockedPatiently&) = delete;

 private:
  SpinLock& lock_;
};

}  // namespace farseal
