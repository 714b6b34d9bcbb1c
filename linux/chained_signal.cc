#include "linux/chained_signal.h"

#include <mutex>

#include "base/posix/error.h"
#include "base/posix/threads.h"
#include "linux/interpose/next_definition.h"

namespace farseal::linux_host {

void ChainedSignal::take(Handler handler) {
  static std::mutex taking;
  const std::lock_guard lock(taking);
  if (taken_) return;
  struct sigaction ours {};
  ours.sa_sigaction = handler;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_RESTART | SA_ONSTACK;  // Go's stacks have no room for a frame
  // A handler of the program's that faulted inside ours would wait for locks that its own thread holds.
  ours.sa_mask = posix::asynchronous_signals();
  sigdelset(&ours.sa_mask, SIGURG);
  posix::checked(FARSEAL_NEXT(sigaction)(number_, &ours, &programs_), "handle signal ", number_);
  taken_ = true;
}

void ChainedSignal::pass_on(siginfo_t* info, void* context) {
  if (programs_.sa_handler != SIG_DFL && programs_.sa_handler != SIG_IGN) {
    const struct sigaction action = programs_;
    // Crash reporters ask for this, then return or raise the signal again to die of it.
    if ((action.sa_flags & SA_RESETHAND) != 0) programs_.sa_handler = SIG_DFL;
    return (action.sa_flags & SA_SIGINFO) != 0 ? action.sa_sigaction(number_, info, context)
                                               : action.sa_handler(number_);
  }
  const bool sent_by_a_process = info->si_code <= 0;
  if (number_ == SIGURG || (programs_.sa_handler == SIG_IGN && sent_by_a_process)) return;
  const struct sigaction fatal {};
  FARSEAL_NEXT(sigaction)(number_, &fatal, nullptr);
  raise(number_);
}

bool ChainedSignal::stand_in(int number, const struct sigaction* action, struct sigaction* previous) {
  if (number != number_ || !taken_) return false;
  const struct sigaction before = programs_;
  if (action != nullptr) programs_ = *action;
  if (previous != nullptr) *previous = before;
  return true;
}

}  // namespace farseal::linux_host
