// What each trap means.
#include <csignal>

#include "unikernel/machine/clock.h"
#include "unikernel/machine/trap_frame.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr u64 interrupts_enabled = 0x200;

void handle_page_fault(const TrapFrame& frame) {
  const u64 address = faulting_address();
  const bool writing = (frame.error_code & 0x2) != 0;
  const bool executing = (frame.error_code & 0x10) != 0;
  if (fault_in(address, executing ? PROT_EXEC : writing ? PROT_WRITE : PROT_READ)) return;
  kill_program(SIGSEGV, Text("segmentation fault: the instruction at ", Hex{frame.rip}, " may not ",
                             executing ? "execute "
                             : writing ? "write "
                                       : "read ",
                             Hex{address}));
}

[[noreturn]] void handle_exception(const TrapFrame& frame) {
  const auto die = [&](int signal, const char* name) {
    kill_program(signal, Text(name, " at ", Hex{frame.rip}));
  };
  if (frame.vector == 0) die(SIGFPE, "integer division error");
  if (frame.vector == 1 || frame.vector == 3) die(SIGTRAP, "breakpoint");
  if (frame.vector == 6) die(SIGILL, "illegal instruction");
  if (frame.vector == 16 || frame.vector == 19) die(SIGFPE, "floating-point exception");
  kill_program(SIGSEGV, Text("segmentation fault: CPU exception ", frame.vector, " at ", Hex{frame.rip}));
}

}  // namespace

void handle_trap(TrapFrame& frame) {
  if (frame.vector == TRAP_SYSCALL) return handle_syscall(frame);
  if (frame.vector == spurious_vector) return;
  if (frame.vector == timer_vector) {
    acknowledge_alarm();
    return end_time_slice();
  }
  if ((frame.rflags & interrupts_enabled) == 0) {
    stop(Text("the kernel crashed: CPU exception ", frame.vector, " at ", Hex{frame.rip},
              ", last faulting address ", Hex{faulting_address()}));
  }
  if (frame.vector == page_fault_vector) return handle_page_fault(frame);
  handle_exception(frame);
}

}  // namespace farseal::kernel
