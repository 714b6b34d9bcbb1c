// Work that other threads need the supervisor's thread for, which it does between two stops of the job.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

#include "base/posix/flag.h"

namespace farseal::run {

class Errands {
 public:
  // Has the supervisor call `step` until it returns true, and waits for that. False if the job ends first.
  bool run(const std::function<bool()>& step) {
    std::unique_lock lock(mutex_);
    if (is_closed_) return false;
    const auto errand = errands_.insert(errands_.end(), {step});
    is_pending_ = true;
    wanted_.raise();
    finished_.wait(lock, [&] { return errand->is_done || is_closed_; });
    const bool is_done = errand->is_done;
    errands_.erase(errand);
    return is_done;
  }

  // The rest is for the supervisor. It must not sleep while an errand is pending.
  int descriptor() const { return wanted_.descriptor(); }
  bool is_pending() const { return is_pending_.load(std::memory_order_relaxed); }

  void take_steps() {
    if (!is_pending()) return;
    const std::lock_guard lock(mutex_);
    wanted_.wait_and_lower(0);
    bool is_unfinished = false;
    for (Errand& errand : errands_) {
      if (errand.is_done) continue;
      errand.is_done = errand.step();
      if (errand.is_done) finished_.notify_all();
      is_unfinished |= !errand.is_done;
    }
    is_pending_ = is_unfinished;
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    finished_.notify_all();
  }

 private:
  struct Errand {
    const std::function<bool()>& step;
    bool is_done = false;
  };

  posix::Flag wanted_;
  std::atomic<bool> is_pending_{false};
  std::mutex mutex_;  // guards the rest
  std::condition_variable finished_;
  std::list<Errand> errands_;
  bool is_closed_ = false;
};

}  // namespace farseal::run
