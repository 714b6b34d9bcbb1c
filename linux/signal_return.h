#pragma once

#include <ucontext.h>

namespace farseal::linux_host {

// Goes back from a signal handler to the code that it interrupted without a system call, which saves about a
// microsecond. It restores every register, but neither the signal mask nor the alternate stack. It returns,
// having done nothing, if the frame has no XSAVE area or QEMU emulates the CPU.
void resume_without_sigreturn(const ucontext_t& context);

}  // namespace farseal::linux_host
