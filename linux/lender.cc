#include "linux/lender.h"

#include <asm/hwcap2.h>
#include <asm/prctl.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include "posix/raw_syscall.h"
#include "posix/threads.h"

namespace farseal::linux_host {
namespace {

// Left to the parked thread, which still takes the C library's own signals (setuid() sends one).
constexpr size_t kept_stack_bytes = 32 * kib;

const bool has_wrfsbase = (getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE) != 0;

}  // namespace

Lender::Lender() : thread_(posix::start_quiet_thread("farseal-lender", [this] { park(); })) {
  while (stage_ == starting) posix::futex_wait(stage_, starting);
}

Lender::~Lender() {
  stage_ = released;
  posix::futex_wake(stage_);
  thread_.join();
}

// Touches no thread-local storage once it is parked.
void Lender::park() {
  const auto frame = reinterpret_cast<u64>(__builtin_frame_address(0));
  stack_top_ = reinterpret_cast<void*>(round_down(frame - kept_stack_bytes, cache_line_bytes));
  thread_pointer_ = current_thread_pointer();
  stage_ = parked;
  posix::futex_wake(stage_);
  while (stage_ == parked) posix::futex_wait(stage_, parked);
}

void* current_thread_pointer() {
  void* pointer = nullptr;
  asm volatile("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

void set_thread_pointer(void* pointer) {
  if (has_wrfsbase) {
    asm volatile("wrfsbase %0" : : "r"(pointer) : "memory");
  } else {
    posix::raw_syscall(SYS_arch_prctl, ARCH_SET_FS, pointer);
  }
}

}  // namespace farseal::linux_host
