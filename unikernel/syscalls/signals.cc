// The kernel keeps dispositions and masks, and carries out default actions. It runs no handlers: a signal
// that would reach one stops the program with a message.
#include <csignal>

#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr int last_signal = 64;
constexpr u64 default_action = 0;
constexpr u64 ignore_action = 1;

struct Action {
  u64 handler, flags, restorer, mask;
};

std::array<Action, last_signal + 1> actions;
u64 pending_for_process;

constexpr u64 bit(int signal) { return u64{1} << (signal - 1); }

void deliver(int signal) {
  constexpr u64 ignored_by_default = bit(SIGCHLD) | bit(SIGURG) | bit(SIGWINCH) | bit(SIGCONT);
  const u64 handler = actions[signal].handler;
  if (handler == ignore_action || (handler == default_action && (ignored_by_default & bit(signal)) != 0))
    return;
  if (handler != default_action) {
    kill_program(signal, Text("signal ", signal, " has a handler, but the unikernel does not run handlers"));
  }
  if (signal == SIGPIPE) kill_program(signal, Text());  // the usual end of a pipeline
  kill_program(signal, signal == SIGABRT ? Text("the program aborted")
                                         : Text("the program sent itself signal ", signal));
}

void deliver_unblocked(u64& pending, u64 blocked) {
  while ((pending & ~blocked) != 0) {
    const int signal = __builtin_ctzll(pending & ~blocked) + 1;
    pending &= ~bit(signal);
    deliver(signal);
  }
}

i64 set_action(int signal, u64 address, u64 previous_address) {
  if (signal < 1 || signal > last_signal || (address != 0 && (signal == SIGKILL || signal == SIGSTOP)))
    return -EINVAL;
  const Action previous = actions[signal];
  const std::optional<Action> action = address != 0 ? read_program<Action>(address) : previous;
  if (!action) return -EFAULT;
  actions[signal] = *action;
  return previous_address != 0 ? reply_with(previous_address, previous) : 0;
}

i64 set_mask(int how, u64 address, u64 previous_address) {
  u64& blocked = current_thread().blocked_signals;
  const u64 previous = blocked;
  if (address != 0) {
    const std::optional<u64> signals = read_program<u64>(address);
    if (!signals) return -EFAULT;
    if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return -EINVAL;
    blocked = how == SIG_BLOCK ? blocked | *signals : how == SIG_UNBLOCK ? blocked & ~*signals : *signals;
    blocked &= ~(bit(SIGKILL) | bit(SIGSTOP));
  }
  deliver_unblocked(current_thread().pending_signals, blocked);
  deliver_unblocked(pending_for_process, blocked);
  return previous_address != 0 ? reply_with(previous_address, previous) : 0;
}

i64 send_to_thread(Thread* thread, int signal) {
  if (signal < 0 || signal > last_signal) return -EINVAL;
  if (thread == nullptr) return -ESRCH;
  if (signal != 0) deliver_unblocked(thread->pending_signals |= bit(signal), thread->blocked_signals);
  return 0;
}

i64 send_to_process(int id, int signal) {
  if (signal < 0 || signal > last_signal) return -EINVAL;
  if (id != 0 && id != process_id) return -ESRCH;
  if (signal == 0) return 0;
  if (Thread* thread = find_thread_accepting(bit(signal))) return send_to_thread(thread, signal);
  pending_for_process |= bit(signal);
  return 0;
}

}  // namespace

void raise_signal(int signal) { send_to_thread(&current_thread(), signal); }

Outcome signal_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_rt_sigaction:
      return set_action(call.integer(0), call[1], call[2]);
    case __NR_rt_sigprocmask:
      return set_mask(call.integer(0), call[1], call[2]);
    case __NR_kill:
      return send_to_process(call.integer(0), call.integer(1));
    case __NR_tkill:
      return send_to_thread(find_thread(call.integer(0)), call.integer(1));
    case __NR_tgkill:
      return call.integer(0) == process_id ? send_to_thread(find_thread(call.integer(1)), call.integer(2))
                                           : -ESRCH;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
