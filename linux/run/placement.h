// Waking a thread on another core can cost several times the rest of a miss. So a thread that keeps stopping
// is moved to the core of a thread of ours that serves it, for as long as that makes it faster. The thread's
// own affinity is restored before the thread can read it or pass it on to a child.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::run {

// Any thread may call.
class Placement {
 public:
  // Is told when the first thread has been moved to a worker's core, and when the last has left.
  using OnSeat = std::function<void(size_t worker, bool is_taken)>;

  Placement();

  const cpu_set_t& cores() const { return our_cpus_; }
  size_t core_count() const { return CPU_COUNT(&our_cpus_); }
  // Names the threads that serve faults from now on. With none, the supervisor's own does.
  void use_workers(const std::vector<pthread_t>& workers, OnSeat on_seat);

  // Record that the thread has stopped. The first gives the worker whose core the thread has to itself, if
  // any.
  std::optional<size_t> note_faults(pid_t tid, u64 faults, u64 now_ns);
  void note_call(pid_t tid, u64 now_ns);
  // Returns a timer that is readable when review() is due. A timeout on each sleep would cost more.
  int descriptor() const { return ticks_.get(); }
  void review();
  size_t pinned_threads() const { return pinned_count_.load(std::memory_order_relaxed); }

  // Restores the thread's own affinity. `now_called` is the thread's current id: it differs from `tid` after
  // an exec by a thread other than the leader, and is 0 if the thread has ended.
  void release(pid_t tid, pid_t now_called);
  void release_all();

 private:
  struct Pace {
    u64 since_ns = 0;
    u64 stops = 0;
    u64 calls = 0;
    u64 rests_until_ns = 0;
  };

  // A core that one thread of ours shares with some of the job's.
  struct Seat {
    pthread_t server;
    int cpu = -1;  // while it has threads
    size_t threads = 0;
  };

  struct PinnedThread {
    cpu_set_t own_cpus;
    size_t seat;
    u64 interval_unpinned_ns;
    u64 pinned_ns;
    Pace pace;
    bool needs_supervisor;
  };

  void note(pid_t tid, u64 stops, u64 calls, u64 now_ns);
  void pin(pid_t tid, const Pace& pace, u64 now_ns);
  int free_cpu(const cpu_set_t& allowed) const;
  void unpin(pid_t tid, pid_t now_called);
  void unpin_all();
  void place_supervisor();

  posix::Descriptor ticks_;
  cpu_set_t our_cpus_{};
  pthread_t supervisor_ = pthread_self();
  std::atomic<size_t> pinned_count_{0};

  std::mutex mutex_;  // guards the rest
  std::vector<Seat> seats_{{supervisor_}};
  OnSeat on_seat_;
  cpu_set_t supervisors_cpus_{};
  std::unordered_map<pid_t, Pace> unpinned_;
  std::unordered_map<pid_t, PinnedThread> pinned_;
};

}  // namespace farseal::run
