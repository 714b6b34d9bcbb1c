#include "linux/signal_return.h"

#include <csignal>

#include "base/bytes.h"
#include "crypto/cpu_features.h"

extern "C" [[noreturn]] void farseal_restore_registers(const greg_t* registers, const void* xsave_area,
                                                       farseal::u64 features);

// The registers are in the order of REG_R8 to REG_EFL. iretq sets the stack pointer, the flags and the
// instruction pointer at once, so nothing is written to the interrupted code's red zone.
static_assert(REG_R8 == 0 && REG_RDI == 8 && REG_RCX == 14 && REG_RSP == 15 && REG_RIP == 16 &&
              REG_EFL == 17);
asm(R"(
  .pushsection .text
  .globl farseal_restore_registers
  .hidden farseal_restore_registers
farseal_restore_registers:
  mov %edx, %eax
  shr $32, %rdx
  xrstor64 (%rsi)
  mov %ss, %eax
  push %rax
  push 15 * 8(%rdi)
  push 17 * 8(%rdi)
  mov %cs, %eax
  push %rax
  push 16 * 8(%rdi)
  .irp n, 8, 9, 10, 11, 12, 13, 14, 15
  mov (\n - 8) * 8(%rdi), %r\n
  .endr
  mov 9 * 8(%rdi), %rsi
  mov 10 * 8(%rdi), %rbp
  mov 11 * 8(%rdi), %rbx
  mov 12 * 8(%rdi), %rdx
  mov 13 * 8(%rdi), %rax
  mov 14 * 8(%rdi), %rcx
  mov 8 * 8(%rdi), %rdi
  iretq
  .popsection
)");

namespace farseal::linux_host {

void resume_without_sigreturn(const ucontext_t& context) {
  // QEMU 7.2's iretq reads the stack as the kernel would. SMAP forbids that, and Linux kills just this
  // thread.
  if (secure::cpu_features().emulated) return;
  // Linux describes the XSAVE area in the last bytes of its legacy part.
  const auto* legacy = context.uc_mcontext.fpregs;
  const _fpx_sw_bytes& area = *(reinterpret_cast<const _fpx_sw_bytes*>(legacy + 1) - 1);
  if (area.magic1 == FP_XSTATE_MAGIC1)
    farseal_restore_registers(context.uc_mcontext.gregs, legacy, area.xstate_bv);
}

}  // namespace farseal::linux_host
