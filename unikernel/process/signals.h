// Signals, from their sending to their being taken. All of this needs the kernel lock.
#pragma once

#include "unikernel/files/file.h"
#include "unikernel/process/thread.h"

namespace farseal::kernel {

inline constexpr int last_signal = 64;

constexpr u64 signal_bit(int signal) { return u64{1} << (signal - 1); }

inline constexpr u64 unblockable_signals = signal_bit(SIGKILL) | signal_bit(SIGSTOP);

// As rt_sigaction() has it.
struct SignalAction {
  static constexpr u64 by_default = 0;
  static constexpr u64 ignore = 1;

  u64 handler, flags, restorer, mask;
};

const SignalAction& action_for(int signal);
void set_action(int signal, const SignalAction& action);
bool is_ignored(int signal);
// Whether a signal from the launcher or the console could wake the program.
bool handles_outside_signals();

siginfo_t signal_info(int signal, int code);
// To one thread, or with null to the process. Returns 0, or -EAGAIN if it cannot be queued.
i64 send_signal(Thread* thread, const siginfo_t& info);
void send_from_outside(int signal);
// A timer's signal, if it is still waiting.
siginfo_t* find_timer_signal(Thread* thread, int timer_id);

// These are for the current thread.
void set_blocked_signals(u64 signals);
// It may have been chosen for these, and will not take them.
void pass_on_signals(u64 signals);
u64 pending_signals();
u64 signals_pending_for_process();
std::optional<siginfo_t> take_signal(u64 among);
// Whether a sleep has to end.
bool is_interrupted();

void discard_signals(PendingSignals& pending, u64 signals);
// Told of every signal that is sent.
Watchers& signal_watchers();

}  // namespace farseal::kernel
