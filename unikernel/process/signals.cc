#include "unikernel/process/signals.h"

#include "unikernel/process/crash.h"
#include "unikernel/process/interval_timers.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

constexpr int first_real_time_signal = 32;
// With no job control, nothing could continue a stopped program.
constexpr u64 ignored_by_default = signal_bit(SIGCHLD) | signal_bit(SIGURG) | signal_bit(SIGWINCH) |
                                   signal_bit(SIGCONT) | signal_bit(SIGTSTP) | signal_bit(SIGTTIN) |
                                   signal_bit(SIGTTOU);

std::array<SignalAction, last_signal + 1> actions;
constinit PendingSignals for_process;
constinit Watchers watchers;

// The first thread if it will do, as on Linux. One that serves requests may not look for a long time.
Thread* find_taker(int signal) {
  const auto takes = [=](const Thread& thread) {
    return (signal_bit(signal) & (~thread.blocked | thread.awaited_signals)) != 0;
  };
  Thread* taker =
      all_threads().find([&](const Thread& thread) { return takes(thread) && !thread.is_serving; });
  return taker != nullptr ? taker : all_threads().find(takes);
}

std::optional<siginfo_t> take_from(PendingSignals& pending, u64 among) {
  if ((pending.set & among) == 0) return std::nullopt;
  const int signal = __builtin_ctzll(pending.set & among) + 1;
  const auto is_that = [=](const QueuedSignal& queued) { return queued.info.si_signo == signal; };
  siginfo_t info = signal_info(signal, SI_USER);
  if (QueuedSignal* queued = pending.queue.find(is_that)) {
    info = queued->info;
    pending.queue.remove(*queued);
    delete queued;
  }
  if (pending.queue.find(is_that) == nullptr) pending.set &= ~signal_bit(signal);
  if (info.si_code == SI_TIMER) note_timer_signal_taken(info);
  return info;
}

}  // namespace

const SignalAction& action_for(int signal) { return actions[signal]; }

void set_action(int signal, const SignalAction& action) {
  actions[signal] = action;
  if (!is_ignored(signal)) return;
  discard_signals(for_process, signal_bit(signal));
  for (Thread& thread : all_threads()) discard_signals(thread.pending, signal_bit(signal));
}

bool is_ignored(int signal) {
  const u64 handler = actions[signal].handler;
  return handler == SignalAction::ignore ||
         (handler == SignalAction::by_default && (ignored_by_default & signal_bit(signal)) != 0);
}

bool handles_outside_signals() {
  return std::ranges::any_of(std::array{SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM},
                             [](int signal) { return actions[signal].handler > SignalAction::ignore; });
}

siginfo_t signal_info(int signal, int code) {
  siginfo_t info{};
  info.si_signo = signal;
  info.si_code = code;
  if (code == SI_USER || code == SI_TKILL) info.si_pid = process_id;
  return info;
}

i64 send_signal(Thread* thread, const siginfo_t& info) {
  const int signal = info.si_signo;
  Thread* taker = thread != nullptr ? thread : find_taker(signal);
  const bool is_held = taker == nullptr || (taker->blocked & signal_bit(signal)) != 0;
  if (!is_held && is_ignored(signal)) return 0;
  if (!is_held && actions[signal].handler == SignalAction::by_default && !is_crash(signal)) die_of(info);

  PendingSignals& pending = thread != nullptr ? thread->pending : for_process;
  if (signal < first_real_time_signal && (pending.set & signal_bit(signal)) != 0) return 0;
  auto* queued = pending.queue.size() < soft_limit(RLIMIT_SIGPENDING) || signal < first_real_time_signal
                     ? new QueuedSignal{{}, info, {}}
                     : nullptr;
  if (queued == nullptr && signal >= first_real_time_signal && info.si_code != SI_USER) return -EAGAIN;
  if (queued != nullptr) pending.queue.push_back(*queued);
  pending.set |= signal_bit(signal);
  if (taker != nullptr && (!is_held || (taker->awaited_signals & signal_bit(signal)) != 0)) alert(*taker);
  notify(watchers, POLLIN);
  return 0;
}

void send_from_outside(int signal) {
  siginfo_t info = signal_info(signal, SI_USER);
  info.si_pid = 0;
  send_signal(nullptr, info);
}

siginfo_t* find_timer_signal(Thread* thread, int timer_id) {
  QueuedSignal* found =
      (thread != nullptr ? thread->pending : for_process).queue.find([=](const QueuedSignal& queued) {
        return queued.info.si_code == SI_TIMER && queued.info.si_timerid == timer_id;
      });
  return found != nullptr ? &found->info : nullptr;
}

void set_blocked_signals(u64 signals) {
  Thread& thread = current_thread();
  const u64 newly_blocked = signals & ~std::exchange(thread.blocked, signals & ~unblockable_signals);
  if ((pending_signals() & ~thread.blocked) != 0) thread.needs_attention = true;
  pass_on_signals(newly_blocked);
}

void pass_on_signals(u64 signals) {
  for (u64 rest = for_process.set & signals; rest != 0; rest &= rest - 1) {
    if (Thread* taker = find_taker(__builtin_ctzll(rest) + 1)) alert(*taker);
  }
}

u64 pending_signals() { return current_thread().pending.set | for_process.set; }

u64 signals_pending_for_process() { return for_process.set; }

std::optional<siginfo_t> take_signal(u64 among) {
  const std::optional<siginfo_t> own = take_from(current_thread().pending, among);
  return own ? own : take_from(for_process, among);
}

bool is_interrupted() {
  const Thread& thread = current_thread();
  if (!thread.needs_attention) return false;
  for (u64 rest = pending_signals() & ~thread.blocked; rest != 0; rest &= rest - 1) {
    if (!is_ignored(__builtin_ctzll(rest) + 1)) return true;
  }
  return thread.is_doomed;
}

void discard_signals(PendingSignals& pending, u64 signals) {
  while (take_from(pending, signals)) continue;
}

Watchers& signal_watchers() { return watchers; }

}  // namespace farseal::kernel
