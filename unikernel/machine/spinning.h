// Waiting for another core or a device, with interrupts off.
#pragma once

#include <atomic>

#include "unikernel/machine/cpu.h"

namespace farseal::kernel {

// For each turn of a polling loop, counted from 0.
void spin(u64 turns);
// On a machine with no launcher, the time that all cores have spent in such loops with nothing to do.
u64 spinning_ns();

// A lock whose holder may wait for the other cores' TLBs, and which knows its holder.
class CoreLock {
 public:
  bool is_mine() const { return holder_.load(std::memory_order_relaxed) == core_index(); }
  bool try_lock() {
    u32 expected = nobody;
    return holder_.load(std::memory_order_relaxed) == nobody &&
           holder_.compare_exchange_strong(expected, core_index(), std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) wait_for_lock();
  }
  void unlock() { holder_.store(nobody, std::memory_order_release); }

 private:
  static constexpr u32 nobody = ~u32{0};

  void wait_for_lock();

  std::atomic<u32> holder_{nobody};
};

// Takes the lock, unless this core has it already.
template <CoreLock& Lock>
class [[nodiscard]] Holding {
 public:
  Holding() : taken_(!Lock.is_mine()) {
    if (taken_) Lock.lock();
  }
  ~Holding() {
    if (taken_) Lock.unlock();
  }
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;

 private:
  bool taken_;
};

// Guards threads, signals, timers and files. A system call holds it throughout, but not while it sleeps or
// waits for a page. It comes before the mappings' lock, which comes before the network's.
extern CoreLock kernel_lock;
using KernelLocked = Holding<kernel_lock>;

}  // namespace farseal::kernel
