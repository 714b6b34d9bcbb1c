#include "base/posix/threads.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <climits>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"

namespace farseal::posix {

sigset_t asynchronous_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (int raised : {SIGBUS, SIGSEGV, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&signals, raised);
  return signals;
}

SignalsBlocked::SignalsBlocked() {
  const sigset_t signals = asynchronous_signals();
  pthread_sigmask(SIG_BLOCK, &signals, &previous_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

std::thread start_quiet_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked inherited;
  std::thread thread(std::move(body));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

void pin_thread(pthread_t thread, int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  if (const int error = pthread_setaffinity_np(thread, sizeof(only), &only); error != 0) {
    fail("cannot pin a thread to CPU ", cpu, ": ", std::strerror(error));
  }
}

void futex_wait(const std::atomic<u32>& word, u32 expected, u64 timeout_ns) {
  const timespec timeout{.tv_sec = static_cast<time_t>(timeout_ns / 1'000'000'000),
                         .tv_nsec = static_cast<long>(timeout_ns % 1'000'000'000)};
  raw_syscall(SYS_futex, &word, FUTEX_WAIT, expected, timeout_ns == forever ? nullptr : &timeout);
}

void futex_wake(const std::atomic<u32>& word) { raw_syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

}  // namespace farseal::posix
