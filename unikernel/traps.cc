// What each trap means.
#include "unikernel/machine/apic.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/shootdown.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/faults.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signal_delivery.h"
#include "unikernel/process/signals.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

void raise_fault(TrapFrame& frame, int signal, int code, u64 address, const Text& cause) {
  siginfo_t info = signal_info(signal, code);
  info.si_addr = reinterpret_cast<void*>(address);
  const KernelLocked locked;
  deliver_fault(frame, info, cause);
}

[[gnu::noinline]] void refuse_access(TrapFrame& frame, u64 address, int access, Verdict verdict) {
  const char* verb = access == PROT_EXEC ? "execute " : access == PROT_WRITE ? "write " : "read ";
  const Text attempt("the instruction at ", Hex{frame.rip}, " may not ", verb, Hex{address});
  if (verdict == Verdict::beyond_file)
    return raise_fault(frame, SIGBUS, BUS_ADRERR, address,
                       Text("bus error: ", attempt, ", past the end of its file"));
  const bool is_at_stack = address + page_bytes - frame.rsp < 2 * page_bytes;
  raise_fault(
      frame, SIGSEGV, verdict == Verdict::unmapped ? SEGV_MAPERR : SEGV_ACCERR, address,
      Text("segmentation fault: ", attempt, is_at_stack ? "; the stack has probably overflowed" : ""));
}

void handle_page_fault(TrapFrame& frame) {
  const u64 address = faulting_address();
  const int access = (frame.error_code & 0x10) != 0  ? PROT_EXEC
                     : (frame.error_code & 0x2) != 0 ? PROT_WRITE
                                                     : PROT_READ;
  const Verdict verdict = fault_in(address, access);
  if (verdict != Verdict::retry) refuse_access(frame, address, access, verdict);
}

void handle_exception(TrapFrame& frame) {
  // With SI_KERNEL, Linux gives no address. A handler finds the instruction's in its context.
  const auto raise = [&](int signal, int code, const char* name) {
    raise_fault(frame, signal, code, code == SI_KERNEL ? 0 : frame.rip, Text(name, " at ", Hex{frame.rip}));
  };
  switch (frame.vector) {
    case division_vector:
      return raise(SIGFPE, FPE_INTDIV, "integer division error");
    case debug_vector:
      return raise(SIGTRAP, (frame.rflags & single_stepping) != 0 ? TRAP_TRACE : TRAP_BRKPT, "debug trap");
    case breakpoint_vector:
      return raise(SIGTRAP, SI_KERNEL, "breakpoint");
    case illegal_instruction_vector:
      return raise(SIGILL, ILL_ILLOPN, "illegal instruction");
    case stack_segment_vector:
      return raise(SIGBUS, SI_KERNEL, "bus error: a wild stack or frame pointer");
    case general_protection_vector:
      return raise(SIGSEGV, SI_KERNEL,
                   "segmentation fault: a privileged instruction, or a wild or misaligned address,");
    case x87_error_vector:
    case sse_error_vector:
      return raise(SIGFPE, FPE_FLTINV, "floating-point exception");
    default:
      return raise(SIGSEGV, SI_KERNEL, Text("segmentation fault: CPU exception ", frame.vector).c_str());
  }
}

// `sti` should hold interrupts back until `hlt` has begun, but a hypervisor that stops the core between the
// two may forget that, as KVM on QEMU 7.2's emulated CPU does. The core would halt with its alarm already
// spent.
void skip_unbegun_halt(TrapFrame& frame) {
  constexpr u8 hlt = 0xf4;
  if (*reinterpret_cast<const u8*>(frame.rip) == hlt) ++frame.rip;
}

// One that ends a halt in the kernel has done its work by that.
bool handle_interrupt(TrapFrame& frame) {
  if (frame.vector != spurious_vector) end_interrupt();
  if (frame.vector == nic_vector) note_network_interrupt();
  if (!is_threads_frame(frame)) {
    if (cores_are_stopping()) take_trap_while_ending(false);
    skip_unbegun_halt(frame);
    return false;
  }
  answer_shootdowns();
  if (frame.vector != kick_vector) after_interrupt();
  if (frame.vector == timer_vector) arm_network_interrupt();
  return true;
}

[[noreturn, gnu::noinline]] void handle_kernels_trap(const TrapFrame& frame) {
  recover_kernels_gs();
  if (cores_are_stopping()) take_trap_while_ending(true);
  if (frame.vector == nmi_vector) stop(Text("the machine raised a non-maskable interrupt"));
  stop(Text("the kernel crashed: CPU exception ", frame.vector, " at ", Hex{frame.rip},
            ", last faulting address ", Hex{faulting_address()}));
}

}  // namespace

void handle_trap(TrapFrame& frame) {
  if (frame.vector == TRAP_SYSCALL) {
    handle_syscall(frame);
  } else if (frame.vector >= first_interrupt_vector) {
    if (!handle_interrupt(frame)) return;
  } else if (frame.vector == nmi_vector || frame.cs == kernel_code_selector) {
    handle_kernels_trap(frame);
  } else if (frame.vector == page_fault_vector) {
    handle_page_fault(frame);
  } else {
    handle_exception(frame);
  }
  return_to_program(frame);
}

void return_to_program(TrapFrame& frame) {
  give_way_to_woken_thread();
  if (current_thread().needs_attention.load(std::memory_order_relaxed)) {
    const KernelLocked locked;
    deliver_signals(frame, std::nullopt);
  }
  // A doze may have swallowed the interrupt that asked for it.
  if (core_count() > 1) answer_shootdowns();
}

}  // namespace farseal::kernel
