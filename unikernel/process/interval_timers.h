// The timers that send signals: setitimer()'s three, and timer_create()'s. All need the kernel lock.
#pragma once

#include <csignal>
#include <optional>

#include "unikernel/process/threads.h"
#include "unikernel/process/timers.h"
#include "unikernel/support/heap.h"

namespace farseal::kernel {

// In nanoseconds. A first expiry of 0 means that there is none.
struct Schedule {
  u64 first = 0;
  u64 interval = 0;
};

// What is left of it.
Schedule schedule_of(const Timer& timer);

// `which` is an ITIMER_ constant.
Schedule interval_timer(int which);
void set_interval_timer(int which, Schedule schedule);
// Those that count CPU time expire at a tick.
void charge_cpu_timers();

class PosixTimer final : public Timer, public OnHeap {
 public:
  // A signal of 0 is none, and a thread of 0 is any.
  PosixTimer(int timer_id, int clock_id, int signal, sigval value, u32 thread_id)
      : id(timer_id), clock(clock_id), signal_(signal), value_(value), thread_id_(thread_id) {}

  // What is left of it.
  Schedule schedule() const;
  // For one that counts CPU time.
  void set_on_cpu_clock(Schedule wanted, bool absolute);
  void charge();

  const int id;
  const int clock;
  std::optional<CpuClock> cpu_clock;
  int overruns = 0;  // of the signal that was taken last
  Link<PosixTimer> in_process;

 private:
  void expire(u64 count) override;

  int signal_;
  sigval value_;
  u32 thread_id_;
  u64 cpu_deadline_ = never;
  u64 cpu_interval_ = 0;
};

// Null if there is no memory for one, or no such timer.
PosixTimer* create_posix_timer(int clock, int signal, std::optional<sigval> value, u32 thread_id);
PosixTimer* find_posix_timer(int id);
void delete_posix_timer(PosixTimer& timer);
void delete_posix_timers();
void note_timer_signal_taken(const siginfo_t& info);

}  // namespace farseal::kernel
