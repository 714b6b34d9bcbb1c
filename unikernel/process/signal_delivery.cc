#include "unikernel/process/signal_delivery.h"

#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/crash.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

// In the order of a ucontext_t.
constexpr std::array saved_registers{
    &TrapFrame::r8,  &TrapFrame::r9,  &TrapFrame::r10, &TrapFrame::r11, &TrapFrame::r12, &TrapFrame::r13,
    &TrapFrame::r14, &TrapFrame::r15, &TrapFrame::rdi, &TrapFrame::rsi, &TrapFrame::rbp, &TrapFrame::rbx,
    &TrapFrame::rdx, &TrapFrame::rax, &TrapFrame::rcx, &TrapFrame::rsp, &TrapFrame::rip, &TrapFrame::rflags};

struct Context {
  u64 flags, link;
  stack_t stack;
  std::array<u64, saved_registers.size()> registers;
  u64 segments, error_code, vector, old_mask, fault_address, vector_state;
  std::array<u64, 8> reserved;
  u64 blocked;
};
static_assert(offsetof(Context, blocked) == offsetof(ucontext_t, uc_sigmask));

struct SignalFrame {
  u64 return_address;
  Context context;
  siginfo_t info;
};

constexpr u64 red_zone_bytes = 128;
constexpr u64 trap_and_direction_flags = 0x500;
constexpr u64 programs_flags = 0xdd5;  // those two and the arithmetic ones

void enter_handler(TrapFrame& frame, const siginfo_t& info) {
  Thread& thread = current_thread();
  const int signal = info.si_signo;
  const SignalAction action = action_for(signal);
  if ((action.flags & SA_RESETHAND) != 0)
    set_action(signal, {SignalAction::by_default, action.flags, action.restorer, action.mask});

  const stack_t stack = describe_signal_stack(thread);
  const auto stack_bottom = reinterpret_cast<u64>(stack.ss_sp);
  const bool switches = (action.flags & SA_ONSTACK) != 0 && (stack.ss_flags & (SS_DISABLE | SS_ONSTACK)) == 0;
  const u64 top = switches ? stack_bottom + stack.ss_size : frame.rsp - red_zone_bytes;
  const u64 vectors = round_down(top - sizeof(frame.vector_state), 64);
  const u64 address = round_down(vectors - sizeof(SignalFrame), 16) - sizeof(u64);

  SignalFrame saved{action.restorer, {}, info};
  Context& context = saved.context;
  context.stack = stack;
  for (size_t index = 0; index < saved_registers.size(); ++index)
    context.registers[index] = frame.*saved_registers[index];
  context.error_code = frame.error_code;
  context.vector = frame.vector;
  context.fault_address = frame.vector == page_fault_vector ? reinterpret_cast<u64>(info.si_addr) : 0;
  context.vector_state = vectors;
  context.blocked = context.old_mask = std::exchange(thread.blocked_after_call, {}).value_or(thread.blocked);

  const bool overflows = (switches || stack.ss_flags == SS_ONSTACK) && address < stack_bottom;
  if (overflows || !write_program(vectors, frame.vector_state) || !write_program(address, saved))
    crash(SIGSEGV,
          Text("segmentation fault: the stack at ", Hex{top}, " has no room to handle signal ", signal));
  if (action.handler >= program_end)
    crash(SIGSEGV, Text("segmentation fault: signal ", signal, " has a wild handler"));

  if ((stack.ss_flags & disarmed_in_handlers) != 0) thread.signal_stack = {};
  frame.rip = action.handler;
  frame.rsp = address;
  frame.rdi = signal;
  frame.rsi = address + offsetof(SignalFrame, info);
  frame.rdx = address + offsetof(SignalFrame, context);
  frame.rax = 0;
  frame.rflags &= ~trap_and_direction_flags;
  reset_vector_state(frame);
  set_blocked_signals(thread.blocked | action.mask |
                      ((action.flags & SA_NODEFER) != 0 ? 0 : signal_bit(signal)));
}

void restart(TrapFrame& frame, u64 call) {
  constexpr u64 syscall_instruction_bytes = 2;
  frame.rax = call;
  frame.rip -= syscall_instruction_bytes;
}

}  // namespace

void deliver_signals(TrapFrame& frame, std::optional<u64> call) {
  Thread& thread = current_thread();
  bool may_restart =
      std::exchange(thread.may_restart, false) && call && static_cast<i64>(frame.rax) == -EINTR;
  while (thread.needs_attention.exchange(false)) {
    if (thread.is_doomed) exit_thread(0);
    move_if_not_allowed();
    while (const std::optional<siginfo_t> info = take_signal(~thread.blocked)) {
      const SignalAction& action = action_for(info->si_signo);
      if (is_ignored(info->si_signo)) continue;
      if (action.handler == SignalAction::by_default) die_of(*info);
      if (std::exchange(may_restart, false) && (action.flags & SA_RESTART) != 0) restart(frame, *call);
      enter_handler(frame, *info);
    }
    if (thread.blocked_after_call) set_blocked_signals(*std::exchange(thread.blocked_after_call, {}));
  }
  if (may_restart) restart(frame, *call);
}

void deliver_fault(TrapFrame& frame, const siginfo_t& info, const Text& cause) {
  const int signal = info.si_signo;
  if (action_for(signal).handler <= SignalAction::ignore ||
      (current_thread().blocked & signal_bit(signal)) != 0)
    crash(signal, cause);
  remember_fault(signal, cause);
  enter_handler(frame, info);
}

void return_from_handler(TrapFrame& frame) {
  const std::optional<Context> context = read_program<Context>(frame.rsp);
  const bool has_vectors = context && context->vector_state != 0;
  const bool is_whole =
      context && (!has_vectors ||
                  copy_from_program(&frame.vector_state, context->vector_state, sizeof(frame.vector_state)));
  sanitise_vector_state(frame);
  if (!is_whole || context->registers[REG_RIP] >= program_end)
    crash(SIGSEGV, Text("segmentation fault: a signal handler's frame at ", Hex{frame.rsp}, " is damaged"));
  if (!has_vectors) reset_vector_state(frame);
  for (size_t index = 0; index < saved_registers.size(); ++index)
    frame.*saved_registers[index] = context->registers[index];
  frame.rflags = (frame.rflags & programs_flags) | interrupts_enabled | 2;
  set_blocked_signals(context->blocked);
  if ((context->stack.ss_flags & disarmed_in_handlers) != 0)
    set_signal_stack(current_thread(), context->stack);
}

i64 set_signal_stack(Thread& thread, const stack_t& stack) {
  constexpr size_t smallest_stack = 2048;
  const int mode = stack.ss_flags & ~disarmed_in_handlers;
  if (describe_signal_stack(thread).ss_flags == SS_ONSTACK) return -EPERM;
  if (mode != 0 && mode != SS_ONSTACK && mode != SS_DISABLE) return -EINVAL;
  if (mode != SS_DISABLE && stack.ss_size < smallest_stack) return -ENOMEM;
  thread.signal_stack = mode == SS_DISABLE ? stack_t{} : stack;
  thread.signal_stack.ss_flags &= disarmed_in_handlers;
  return 0;
}

stack_t describe_signal_stack(Thread& thread) {
  stack_t stack = thread.signal_stack;
  if (stack.ss_flags == disarmed_in_handlers) return stack;
  const bool is_on_it = thread.frame().rsp - 1 - reinterpret_cast<u64>(stack.ss_sp) < stack.ss_size;
  stack.ss_flags = stack.ss_size == 0 ? SS_DISABLE : is_on_it ? SS_ONSTACK : 0;
  return stack;
}

}  // namespace farseal::kernel
