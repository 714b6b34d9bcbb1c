#include "linux/system_call_watch.h"

#include <linux/audit.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include <climits>
#include <fstream>

#include "base/posix/threads.h"
#include "linux/fault_signal.h"
#include "linux/harmless_calls.h"

// The only instructions whose system calls are never stopped.
extern "C" {
farseal::i64 farseal_unwatched_call(farseal::u64 number, const farseal::u64* arguments);
void farseal_unwatched_return();
extern const char farseal_unwatched_end[];  // NOLINT(modernize-avoid-c-arrays)
}

// The second is byte for byte the C library's, and has no unwind table, which is how an unwinder knows a
// signal's frame.
asm(R"(
  .pushsection .text
  .globl farseal_unwatched_call, farseal_unwatched_return, farseal_unwatched_end
  .hidden farseal_unwatched_call, farseal_unwatched_return, farseal_unwatched_end
farseal_unwatched_call:
  .cfi_startproc
  mov %rdi, %rax
  mov 40(%rsi), %r9
  mov 32(%rsi), %r8
  mov 24(%rsi), %r10
  mov 16(%rsi), %rdx
  mov (%rsi), %rdi
  mov 8(%rsi), %rsi
  syscall
  ret
  .cfi_endproc
  nop
farseal_unwatched_return:
  mov $15, %rax
  syscall
  ud2
farseal_unwatched_end:
  .popsection
)");

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

constexpr int sent_by_dispatch = 2;    // SYS_USER_DISPATCH
constexpr u64 has_restorer = 1 << 26;  // SA_RESTORER
// SS_AUTODISARM. Linux does not let a handler give up the alternate stack that it is on.
constexpr int off_during_handlers = INT_MIN;
constexpr size_t stack_bytes = 8 * mib;  // the program's own handlers may nest on it

// A stopped call costs about a tenth of what a fault saves.
constexpr u64 calls_per_fault = 8;
constexpr u64 calls_for_nothing = 50'000;

constinit std::atomic<Watcher*> watched{nullptr};
constinit volatile char selector = SYSCALL_DISPATCH_FILTER_ALLOW;
constinit u64 calls_stopped = 0;
// The signals that wait during a fault, since the program's handlers might fault too. A mask costs each fault
// two locks in Linux, so the others are left out.
constinit u64 held_off = 0;
constinit KernelAction programs_sigbus{};
constinit KernelAction programs_sigsys{};

void set_action(int number, const KernelAction* action, KernelAction* previous) {
  const std::array<u64, 6> arguments{static_cast<u64>(number), reinterpret_cast<u64>(action),
                                     reinterpret_cast<u64>(previous), sizeof(u64)};
  farseal_unwatched_call(SYS_rt_sigaction, arguments.data());
}

struct Handlers {
  u64 signals = 0;  // that have one
  u64 blocked = 0;  // while any of them runs
};

Handlers programs_handlers() {
  Handlers handlers;
  for (int number = 1; number < NSIG; ++number) {
    KernelAction action{};
    if (number != SIGBUS && number != SIGSYS) set_action(number, nullptr, &action);
    if (reinterpret_cast<u64>(action.handler) <= reinterpret_cast<u64>(SIG_IGN)) continue;
    handlers.signals |= u64{1} << (number - 1);
    handlers.blocked |= action.mask;
  }
  return handlers;
}

// Returns the mask as it was.
u64 change_mask(u64 how, u64 signals) {
  u64 previous = 0;
  const std::array<u64, 6> arguments{how, reinterpret_cast<u64>(&signals), reinterpret_cast<u64>(&previous),
                                     sizeof(u64)};
  farseal_unwatched_call(SYS_rt_sigprocmask, arguments.data());
  return previous;
}

u64 asynchronous_mask() { return posix::asynchronous_signals().__val[0]; }

void install(int number, void (*handler)(int, siginfo_t*, void*), u64 mask) {
  const KernelAction action{reinterpret_cast<void*>(handler),
                            SA_SIGINFO | SA_NODEFER | SA_RESTART | SA_ONSTACK | has_restorer,
                            farseal_unwatched_return, mask & asynchronous_mask()};
  set_action(number, &action, nullptr);
}

// Linux takes the alternate stack from the context when a handler returns.
void end_watch(ucontext_t* context) {
  const int saved_errno = errno;
  const Unwatched unwatched;
  Watcher* watcher = watched.exchange(nullptr);
  if (watcher == nullptr) return;
  raw_syscall(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0);
  watcher->turn_to_messages();
  set_action(SIGBUS, &programs_sigbus, nullptr);
  set_action(SIGSYS, &programs_sigsys, nullptr);
  const stack_t none{nullptr, SS_DISABLE, 0};
  context != nullptr ? void(context->uc_stack = none) : void(raw_syscall(SYS_sigaltstack, &none, nullptr));
  errno = saved_errno;
}

// The signal is the program's. One that an instruction raised comes again by itself.
void hand_back(int number, siginfo_t* info, ucontext_t* context) {
  end_watch(context);
  if (number == SIGBUS && info->si_code > 0 && info->si_code != BUS_MCEERR_AO) return;
  change_mask(SIG_BLOCK, u64{1} << (number - 1));  // until this handler returns
  raw_syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
}

void on_sigbus(int number, siginfo_t* info, void* context) {
  const char before = selector;
  selector = SYSCALL_DISPATCH_FILTER_ALLOW;
  if (!serve_fault_signal(*info, context)) return hand_back(number, info, static_cast<ucontext_t*>(context));
  selector = before;
}

void on_sigsys(int number, siginfo_t* info, void* erased) {
  auto* context = static_cast<ucontext_t*>(erased);
  if (info->si_code != sent_by_dispatch) return hand_back(number, info, context);
  greg_t* registers = context->uc_mcontext.gregs;
  const auto value = [&](int name) { return static_cast<u64>(registers[name]); };
  const std::array arguments{value(REG_RDI), value(REG_RSI), value(REG_RDX),
                             value(REG_R10), value(REG_R8),  value(REG_R9)};
  const Watcher* watcher = watched;
  const bool is_worth_it =
      watcher != nullptr &&
      ++calls_stopped < calls_for_nothing + calls_per_fault * watcher->pager->counters().faults.get();
  if (is_worth_it && info->si_arch == AUDIT_ARCH_X86_64 && is_harmless_call(value(REG_RAX), arguments)) {
    if (value(REG_RAX) == SYS_rt_sigaction && arguments[1] != 0) {
      const Unwatched unwatched;
      if (watched != nullptr) install(SIGBUS, on_sigbus, held_off |= u64{1} << (arguments[0] - 1) % 64);
    }
    registers[REG_RAX] = farseal_unwatched_call(value(REG_RAX), arguments.data());
    if (watched == nullptr) context->uc_stack = {nullptr, SS_DISABLE, 0};  // a nested handler ended the watch
    return;
  }
  end_watch(context);
  registers[REG_RIP] -= posix::syscall_instruction_bytes;
}

}  // namespace

bool can_watch_system_calls() {
  std::ifstream file("/proc/self/status");
  const std::string status(std::istreambuf_iterator<char>(file), {});
  if (status.find("\nThreads:\t1\n") == std::string::npos ||
      status.find("\nTracerPid:\t0\n") == std::string::npos)
    return false;
  stack_t stack{};
  raw_syscall(SYS_sigaltstack, nullptr, &stack);
  const u64 blocked = change_mask(SIG_BLOCK, 0) | programs_handlers().blocked;
  return (blocked & watch_signals) == 0 && (stack.ss_flags & SS_DISABLE) != 0;
}

void watch_system_calls(Watcher& watcher) {
  const auto first = reinterpret_cast<u64>(&farseal_unwatched_call);
  if (raw_syscall(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, first,
                  reinterpret_cast<u64>(&farseal_unwatched_end) - first, &selector) < 0)
    return watcher.turn_to_messages();

  // The program's stack may be in a region. Ours is never freed, since the watch ends while a handler is on
  // it.
  static const stack_t stack{map_own_memory(stack_bytes), off_during_handlers, stack_bytes};
  raw_syscall(SYS_sigaltstack, &stack, nullptr);
  set_action(SIGBUS, nullptr, &programs_sigbus);
  set_action(SIGSYS, nullptr, &programs_sigsys);
  held_off = programs_handlers().signals;
  install(SIGBUS, on_sigbus, held_off);
  install(SIGSYS, on_sigsys, 0);
  calls_stopped = 0;
  watched = &watcher;
  selector = SYSCALL_DISPATCH_FILTER_BLOCK;
}

void stop_watching_system_calls(const Watcher* only) {
  if (watched != nullptr && (only == nullptr || only == watched)) end_watch(nullptr);
}

Unwatched::Unwatched() {
  if (watched == nullptr) return;
  programs_mask_ = change_mask(SIG_BLOCK, asynchronous_mask());
  selector = SYSCALL_DISPATCH_FILTER_ALLOW;
}

// The handler of a signal that has waited must be watched already.
Unwatched::~Unwatched() {
  if (!programs_mask_) return;
  if (watched != nullptr) selector = SYSCALL_DISPATCH_FILTER_BLOCK;
  change_mask(SIG_SETMASK, *programs_mask_);
}

}  // namespace farseal::linux_host
