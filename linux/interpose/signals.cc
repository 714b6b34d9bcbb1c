// Keeps SIGBUS working, for faults that arrive that way, whatever the program does with signals. Linux kills
// a thread that faults with it blocked, and a handler of the program's own would take far faults for crashes.
#undef _FORTIFY_SOURCE  // which would define ppoll() in its header

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>

#include "farseal.h"
#include "linux/chained_signal.h"
#include "linux/interpose/next_definition.h"

namespace {

using farseal::linux_host::fault_signal;
using farseal::linux_host::preempt_signal;

// A mask without SIGBUS, for the length of a call.
class Allowed {
 public:
  explicit Allowed(const sigset_t* signals) {
    if (signals != nullptr) sigdelset(&signals_.emplace(*signals), SIGBUS);
  }
  const sigset_t* get() const { return signals_ ? &*signals_ : nullptr; }

 private:
  std::optional<sigset_t> signals_;
};

int change_mask(decltype(&sigprocmask) change, int how, const sigset_t* signals, sigset_t* previous) {
  return change(how, how == SIG_UNBLOCK ? signals : Allowed(signals).get(), previous);
}

// The C library runs a timer's function with every signal blocked. Each function of the program's gets a
// wrapper of its own, so that nothing has to be kept for a timer, whose threads can outlive it.
using TimerFunction = void (*)(sigval);
constinit std::array<std::atomic<TimerFunction>, 64> timer_functions{};

template <size_t Index>
void run_timer_function(sigval value) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGBUS);
  FARSEAL_NEXT(pthread_sigmask)(SIG_UNBLOCK, &signals, nullptr);
  timer_functions[Index].load()(value);
}

// Null if the wrappers are used up.
template <size_t... Indices>
TimerFunction wrapper_for(TimerFunction function, std::index_sequence<Indices...> /*all*/) {
  constexpr std::array wrappers{&run_timer_function<Indices>...};
  for (size_t index = 0; index < wrappers.size(); ++index) {
    TimerFunction known = nullptr;
    if (timer_functions[index].compare_exchange_strong(known, function) || known == function)
      return wrappers[index];
  }
  return nullptr;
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

FARSEAL_API int pthread_attr_setsigmask_np(pthread_attr_t* attributes, const sigset_t* signals) {
  return FARSEAL_NEXT(pthread_attr_setsigmask_np)(attributes, Allowed(signals).get());
}

FARSEAL_API int timer_create(clockid_t clock, sigevent* event, timer_t* timer) noexcept {
  if (event == nullptr || event->sigev_notify != SIGEV_THREAD)
    return FARSEAL_NEXT(timer_create)(clock, event, timer);
  sigevent wrapped = *event;
  wrapped.sigev_notify_function =
      wrapper_for(event->sigev_notify_function, std::make_index_sequence<timer_functions.size()>());
  if (wrapped.sigev_notify_function == nullptr) return errno = EAGAIN, -1;
  return FARSEAL_NEXT(timer_create)(clock, &wrapped, timer);
}

// A handler that interrupts one of these runs under its mask.
FARSEAL_API int sigsuspend(const sigset_t* signals) {
  return FARSEAL_NEXT(sigsuspend)(Allowed(signals).get());
}

FARSEAL_API int ppoll(pollfd* files, nfds_t count, const timespec* timeout, const sigset_t* signals) {
  return FARSEAL_NEXT(ppoll)(files, count, timeout, Allowed(signals).get());
}

FARSEAL_API int pselect(int count, fd_set* readable, fd_set* writable, fd_set* failed,
                        const timespec* timeout, const sigset_t* signals) {
  return FARSEAL_NEXT(pselect)(count, readable, writable, failed, timeout, Allowed(signals).get());
}

FARSEAL_API int epoll_pwait(int epoll, epoll_event* events, int count, int timeout_ms,
                            const sigset_t* signals) {
  return FARSEAL_NEXT(epoll_pwait)(epoll, events, count, timeout_ms, Allowed(signals).get());
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
