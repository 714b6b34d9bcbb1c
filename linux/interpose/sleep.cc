// A unithread that sleeps lets the others run. It may be backing off from a lock that one of them holds, and
// the watchdog cannot preempt a sleep without cutting it short.
#include <unistd.h>

#include <ctime>

#include "base/posix/clock.h"
#include "farseal.h"
#include "linux/interpose/next_definition.h"
#include "linux/thread_state.h"

namespace {

using namespace farseal;

class ClockReaches final : public adios::Condition {
 public:
  ClockReaches(clockid_t clock, u64 deadline_ns) : clock_(clock), deadline_ns_(deadline_ns) {}
  bool holds() override { return posix::clock_ns(clock_) >= deadline_ns_; }

 private:
  clockid_t clock_;
  u64 deadline_ns_;
};

// False if the C library has to do it: this is no unithread, it holds a lock, or the arguments are unusual.
bool slept_as_unithread(clockid_t clock, bool absolute, const timespec* time) {
  constexpr time_t most_seconds = time_t{1} << 33;
  linux_host::ThreadState& thread = linux_host::this_thread;
  if (!thread.in_handler || thread.locks_held > 0 || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME) ||
      time == nullptr || time->tv_sec < 0 || time->tv_sec > most_seconds || time->tv_nsec < 0 ||
      time->tv_nsec >= 1'000'000'000) {
    return false;
  }
  const u64 ns = time->tv_sec * u64{1'000'000'000} + time->tv_nsec;
  ClockReaches deadline(absolute ? clock : CLOCK_MONOTONIC, absolute ? ns : posix::monotonic_ns() + ns);
  thread.in_handler = false;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  thread.scheduler->wait_until(deadline);
  thread.in_handler = true;
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

FARSEAL_API int clock_nanosleep(clockid_t clock, int flags, const timespec* time, timespec* left) {
  return slept_as_unithread(clock, flags == TIMER_ABSTIME, time)
             ? 0
             : FARSEAL_NEXT(clock_nanosleep)(clock, flags, time, left);
}

FARSEAL_API int nanosleep(const timespec* time, timespec* left) {
  return slept_as_unithread(CLOCK_MONOTONIC, false, time) ? 0 : FARSEAL_NEXT(nanosleep)(time, left);
}

FARSEAL_API int usleep(useconds_t microseconds) {
  const timespec time{microseconds / 1'000'000, microseconds % 1'000'000 * 1000L};
  return nanosleep(&time, nullptr);
}

FARSEAL_API unsigned sleep(unsigned seconds) {
  const timespec time{seconds, 0};
  return slept_as_unithread(CLOCK_MONOTONIC, false, &time) ? 0 : FARSEAL_NEXT(sleep)(seconds);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
