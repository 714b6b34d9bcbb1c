#include "unikernel/process/signals.h"

#include "unikernel/files/descriptors.h"
#include "unikernel/files/event_files.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signal_delivery.h"
#include "unikernel/process/threads.h"
#include "unikernel/process/waiting.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

i64 read_set(u64 address, u64 bytes, u64& signals) {
  if (bytes != sizeof(signals)) return -EINVAL;
  return copy_from_program(&signals, address, sizeof(signals)) ? 0 : -EFAULT;
}

i64 change_action(int signal, u64 address, u64 previous_address, u64 set_bytes) {
  // Programs find out which flags the kernel knows by reading them back. The last two are SA_RESTORER and
  // SA_EXPOSE_TAGBITS.
  constexpr u64 known_flags = SA_NOCLDSTOP | SA_NOCLDWAIT | SA_SIGINFO | SA_ONSTACK | SA_RESTART |
                              SA_NODEFER | SA_RESETHAND | 0x400'0000 | 0x800;
  SignalAction action{};
  if (set_bytes != sizeof(action.mask)) return -EINVAL;
  if (address != 0 && !copy_from_program(&action, address, sizeof(action))) return -EFAULT;
  if (signal < 1 || signal > last_signal || (address != 0 && (signal == SIGKILL || signal == SIGSTOP)))
    return -EINVAL;
  action.flags &= known_flags;
  action.mask &= ~unblockable_signals;
  const SignalAction previous = action_for(signal);
  if (address != 0) set_action(signal, action);
  return offer(previous_address, previous);
}

i64 change_mask(int how, u64 address, u64 previous_address, u64 bytes) {
  const u64 previous = current_thread().blocked;
  if (bytes != sizeof(previous)) return -EINVAL;
  if (u64 signals = 0; address != 0) {
    if (const i64 error = read_set(address, bytes, signals)) return error;
    if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return -EINVAL;
    set_blocked_signals(how == SIG_BLOCK     ? previous | signals
                        : how == SIG_UNBLOCK ? previous & ~signals
                                             : signals);
  }
  return offer(previous_address, previous);
}

i64 change_stack(u64 address, u64 previous_address) {
  Thread& thread = current_thread();
  const stack_t previous = describe_signal_stack(thread);
  if (address != 0) {
    const std::optional<stack_t> stack = read_program<stack_t>(address);
    if (!stack) return -EFAULT;
    if (const i64 error = set_signal_stack(thread, *stack)) return error;
  }
  return offer(previous_address, previous);
}

// A thread of 0 is the process.
i64 send(int process, int thread_id, const siginfo_t& info) {
  Thread* thread = thread_id != 0 ? find_thread(thread_id) : nullptr;
  const bool is_own = process == process_id || (thread_id == 0 && find_thread(process) != nullptr);
  if (!is_own || (thread_id != 0 && thread == nullptr)) return -ESRCH;
  if (info.si_signo < 0 || info.si_signo > last_signal) return -EINVAL;
  if (info.si_signo == SIGSTOP) return -EPERM;  // nothing could continue it
  return info.si_signo != 0 ? send_signal(thread, info) : 0;
}

siginfo_t sent_by_caller(int signal, int code) {
  siginfo_t info = signal_info(signal, code);
  info.si_uid = credentials().user.real;
  return info;
}

i64 queue(int process, int thread_id, int signal, u64 address) {
  std::optional<siginfo_t> info = read_program<siginfo_t>(address);
  if (!info) return -EFAULT;
  info->si_signo = signal;
  // A thread may pass a signal off as the kernel's, or as kill()'s, only to itself.
  const bool is_disguised = info->si_code >= 0 || info->si_code == SI_TKILL;
  if (is_disguised && std::cmp_not_equal(thread_id != 0 ? thread_id : process, current_thread().id))
    return -EPERM;
  return send(process, thread_id, *info);
}

i64 pause() {
  while (sleep_until(never) != -EINTR) continue;
  return -EINTR;
}

i64 await(u64 set_address, u64 info_address, u64 time_address, u64 bytes) {
  u64 signals = 0;
  u64 deadline = never;
  if (const i64 error = read_set(set_address, bytes, signals)) return error;
  if (const i64 error = read_deadline(time_address, deadline)) return error;
  for (i64 result = 0;;) {
    if (const std::optional<siginfo_t> info = take_signal(signals)) {
      pass_on_signals(signals);
      return offer(info_address, *info) != 0 ? -EFAULT : info->si_signo;
    }
    if (result != 0) return result == -ETIMEDOUT ? -EAGAIN : result;
    current_thread().awaited_signals = signals;
    result = sleep_until(deadline);
    current_thread().awaited_signals = 0;
  }
}

i64 open_signal_file(int descriptor, u64 address, u64 bytes, int flags) {
  u64 signals = 0;
  if ((flags & ~(O_NONBLOCK | O_CLOEXEC)) != 0) return -EINVAL;
  if (const i64 error = read_set(address, bytes, signals)) return error;
  const Ref<File> file =
      descriptor == -1 ? new SignalFile(O_RDWR | (flags & O_NONBLOCK)) : find_usable_file(descriptor);
  if (!file) return descriptor == -1 ? -ENOMEM : -EBADF;
  if (file->kind != File::Kind::signals) return -EINVAL;
  static_cast<SignalFile&>(*file).signals = signals;
  notify(file->watchers, readable);
  return descriptor == -1 ? add_descriptor(file, (flags & O_CLOEXEC) != 0) : descriptor;
}

}  // namespace

i64 block_during_call(u64 address, u64 bytes) {
  u64 signals = 0;
  if (address == 0) return 0;
  if (const i64 error = read_set(address, bytes, signals)) return error;
  current_thread().blocked_after_call = current_thread().blocked;
  set_blocked_signals(signals);
  return 0;
}

i64 unblock_unless_interrupted(i64 result) {
  std::optional<u64>& blocked = current_thread().blocked_after_call;
  if (blocked && result != -EINTR) set_blocked_signals(*std::exchange(blocked, std::nullopt));
  return result;
}

Outcome signal_syscall(const Syscall& call) {
  const int first = call.integer(0);
  switch (call.number) {
    case __NR_rt_sigaction:
      return change_action(first, call[1], call[2], call[3]);
    case __NR_rt_sigprocmask:
      return change_mask(first, call[1], call[2], call[3]);
    case __NR_rt_sigreturn:
      return_from_handler(current_thread().frame());
      return current_thread().frame().rax;
    case __NR_rt_sigpending: {
      const u64 waiting = pending_signals() & current_thread().blocked;
      return call[1] > sizeof(waiting) ? -EINVAL : copy_to_program(call[0], &waiting, call[1]) ? 0 : -EFAULT;
    }
    case __NR_sigaltstack:
      return change_stack(call[0], call[1]);
    case __NR_kill:  // 0 is its own group, and -1 everybody else
      return send(first == 0 ? int{process_id} : first, 0, sent_by_caller(call.integer(1), SI_USER));
    case __NR_tkill:
      return first > 0 ? send(process_id, first, sent_by_caller(call.integer(1), SI_TKILL)) : -EINVAL;
    case __NR_tgkill:
      return first > 0 && call.integer(1) > 0
                 ? send(first, call.integer(1), sent_by_caller(call.integer(2), SI_TKILL))
                 : -EINVAL;
    case __NR_rt_sigqueueinfo:
      return queue(first, 0, call.integer(1), call[2]);
    case __NR_rt_tgsigqueueinfo:
      return first > 0 && call.integer(1) > 0 ? queue(first, call.integer(1), call.integer(2), call[3])
                                              : -EINVAL;
    case __NR_pause:
      return pause();
    case __NR_rt_sigsuspend: {
      const i64 error = call[0] != 0 ? block_during_call(call[0], call[1]) : -EFAULT;
      return error != 0 ? error : pause();
    }
    case __NR_rt_sigtimedwait:
      return await(call[0], call[1], call[2], call[3]);
    case __NR_signalfd:
      return open_signal_file(first, call[1], call[2], 0);
    case __NR_signalfd4:
      return open_signal_file(first, call[1], call[2], call.integer(3));
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
