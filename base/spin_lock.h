// A lock for short sections that never sleep, usable in a signal handler and in the kernel.
#pragma once

#include <atomic>

namespace farseal {

class SpinLock {
 public:
  bool try_lock() {
    return !held_.load(std::memory_order_relaxed) && !held_.exchange(true, std::memory_order_acquire);
  }
  void lock() {
    while (!try_lock()) __builtin_ia32_pause();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

class [[nodiscard]] Locked {
 public:
  explicit Locked(SpinLock& lock) : lock_(lock) { lock_.lock(); }
  ~Locked() { lock_.unlock(); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  SpinLock& lock_;
};

// Takes the lock only if it is free; converts to true if it did.
class [[nodiscard]] TryLocked {
 public:
  explicit TryLocked(SpinLock& lock) : lock_(lock.try_lock() ? &lock : nullptr) {}
  ~TryLocked() {
    if (lock_ != nullptr) lock_->unlock();
  }
  TryLocked(const TryLocked&) = delete;
  TryLocked& operator=(const TryLocked&) = delete;
  explicit operator bool() const { return lock_ != nullptr; }

 private:
  SpinLock* lock_;
};

}  // namespace farseal
