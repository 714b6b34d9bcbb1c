// Orders the requests that touch the same blocks, first come first served. It allocates nothing.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/bytes.h"
#include "base/linked_queue.h"

namespace farseal::disk {

class RangeLock {
 public:
  enum class Use : bool { reading, writing };

  // Holds the blocks from `first` up to `end` for as long as it lives. Readers share.
  class [[nodiscard]] Held {
   public:
    Held(RangeLock& lock, u64 first, u64 end, Use use) : lock_(lock), first_(first), end_(end), use_(use) {
      std::unique_lock locked(lock_.mutex_);
      lock_.holders_.push_back(*this);
      lock_.released_.wait(locked, [this] { return !has_earlier_conflict(); });
    }
    ~Held() {
      const std::lock_guard locked(lock_.mutex_);
      bool is_awaited = false;
      lock_.holders_.sift([&](const Held& other) {
        is_awaited |= &other != this && conflicts_with(other);
        return &other == this;
      });
      if (is_awaited) lock_.released_.notify_all();
    }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;

    Held* next = nullptr;

   private:
    bool conflicts_with(const Held& other) const {
      return first_ < other.end_ && other.first_ < end_ &&
             (use_ == Use::writing || other.use_ == Use::writing);
    }
    bool has_earlier_conflict() const {
      for (const Held* other = lock_.holders_.front(); other != this; other = other->next) {
        if (conflicts_with(*other)) return true;
      }
      return false;
    }

    RangeLock& lock_;
    u64 first_;
    u64 end_;
    Use use_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  LinkedQueue<Held> holders_;  // and those that wait, in order of arrival
};

}  // namespace farseal::disk
