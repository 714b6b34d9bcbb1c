// Keeps SIGBUS working whatever the program does with signals. Linux kills a thread that faults with it
// blocked, and a handler of the program's own would take far faults for crashes.
#include <csignal>

#include "farseal.h"
#include "linux/chained_signal.h"
#include "linux/next_definition.h"

namespace {

using farseal::linux_host::fault_signal;
using farseal::linux_host::preempt_signal;

int change_mask(decltype(&sigprocmask) change, int how, const sigset_t* signals, sigset_t* previous) {
  if (signals == nullptr || how == SIG_UNBLOCK) return change(how, signals, previous);
  sigset_t allowed = *signals;
  sigdelset(&allowed, SIGBUS);
  return change(how, &allowed, previous);
}

bool stand_in(int number, const struct sigaction* action, struct sigaction* previous) {
  return fault_signal.stand_in(number, action, previous) || preempt_signal.stand_in(number, action, previous);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

FARSEAL_API int sigprocmask(int how, const sigset_t* signals, sigset_t* previous) noexcept {
  return change_mask(FARSEAL_NEXT(sigprocmask), how, signals, previous);
}

FARSEAL_API int pthread_sigmask(int how, const sigset_t* signals, sigset_t* previous) noexcept {
  return change_mask(FARSEAL_NEXT(pthread_sigmask), how, signals, previous);
}

FARSEAL_API int sigaction(int number, const struct sigaction* action, struct sigaction* previous) noexcept {
  if (stand_in(number, action, previous)) return 0;
  if (action == nullptr) return FARSEAL_NEXT(sigaction)(number, nullptr, previous);
  struct sigaction allowed = *action;
  sigdelset(&allowed.sa_mask, SIGBUS);
  return FARSEAL_NEXT(sigaction)(number, &allowed, previous);
}

FARSEAL_API sighandler_t signal(int number, sighandler_t handler) noexcept {
  struct sigaction action {};
  struct sigaction previous {};
  action.sa_handler = handler;
  return stand_in(number, &action, &previous) ? previous.sa_handler : FARSEAL_NEXT(signal)(number, handler);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
