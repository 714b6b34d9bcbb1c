// A thread that has been woken may not run before other threads' faults evict its page again. One that keeps
// faulting on the same pages joins a queue, and in its turn has them held until it has run.
#pragma once

#include <deque>

#include "linux/run/job_host.h"

namespace farseal::run {

// Any thread may call.
class StarvationGuard {
 public:
  explicit StarvationGuard(JobHost& host) : host_(host) {}

  void fit_to(u64 local_pages) {
    const std::lock_guard lock(mutex_);
    most_guarded_ = std::min(local_pages / (4 * pages_per_thread), u64{16});
  }

  // Whether note() needs every fault on an absent page. Otherwise it needs only a thread's repeated ones.
  bool is_active() const { return is_active_.load(std::memory_order_relaxed); }
  // `thread` is the id that userfaultfd gives.
  void note(const Space& space, u32 thread, dilos::PageNumber page);
  // Ends the turns of threads that have run, and starts those of the next.
  void review() {
    if (is_active()) take_turns();
  }

 private:
  static constexpr u64 pages_per_thread = 8;  // more than any instruction needs

  struct History {
    std::array<dilos::PageNumber, pages_per_thread> pages{};
    u32 distinct = 0;
    u32 repeats = 0;  // since the last fault on a page that is not among those
    bool is_queued = false;
  };

  struct Turn {
    u64 key;
    pid_t tid;
    std::vector<dilos::PageNumber> held;
    std::optional<u64> ticks_at_first_look;
  };

  void take_turns();
  void hold(Turn& turn, dilos::PageNumber page);
  static bool has_run(Turn& turn);

  JobHost& host_;
  std::atomic<bool> is_active_{false};
  std::mutex mutex_;  // guards the rest
  size_t most_guarded_ = 0;
  std::unordered_map<u64, History> histories_;
  std::deque<Turn> queue_;
  std::vector<Turn> guarded_;
  u64 reviewed_ns_ = 0;
};

}  // namespace farseal::run
