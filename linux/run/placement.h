// Waking a thread on another core can cost several times the rest of a miss. So a thread that keeps stopping
// for the supervisor is moved to the supervisor's core, for as long as that makes it faster. The thread's own
// affinity is restored before the thread can read it or pass it on to a child.
#pragma once

#include <sched.h>

#include <unordered_map>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::run {

class Placement {
 public:
  Placement();

  // Records that the thread has stopped for a fault or a system call.
  void note(pid_t tid, u64 now_ns);
  // Returns a timer that is readable when review() is due. A timeout on each sleep would cost more.
  int descriptor() const { return ticks_.get(); }
  void review();
  // Returns how long the supervisor may sleep, which is at most `most_ms`.
  int may_sleep_ms(int most_ms) const;

  // Restores the thread's own affinity. `now_called` is the thread's current id: it differs from `tid` after
  // an exec by a thread other than the leader, and is 0 if the thread has ended.
  void release(pid_t tid, pid_t now_called);
  void release_all();

 private:
  struct Pace {
    u64 since_ns = 0;
    u64 stops = 0;
    u64 rests_until_ns = 0;
  };

  struct PinnedThread {
    cpu_set_t own_cpus;
    u64 interval_unpinned_ns;
    u64 pinned_ns;
    Pace pace;
  };

  void pin(pid_t tid, u64 interval_ns, u64 now_ns);

  void share_core(bool has_pinned_threads) const;

  posix::Descriptor ticks_;
  cpu_set_t our_cpus_{};
  cpu_set_t shared_cpu_{};
  std::unordered_map<pid_t, Pace> unpinned_;
  std::unordered_map<pid_t, PinnedThread> pinned_;
  u64 last_stop_ns_ = 0;
};

}  // namespace farseal::run
