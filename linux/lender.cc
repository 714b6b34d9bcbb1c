#include "linux/lender.h"

#include <asm/hwcap2.h>
#include <asm/prctl.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#include <algorithm>

#include "base/posix/raw_syscall.h"
#include "base/posix/threads.h"

namespace farseal::linux_host {
namespace {

// Left to the parked thread, which still takes the C library's own signals (setuid() sends one).
constexpr size_t kept_stack_bytes = 32 * kib;

const bool has_wrfsbase = (getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE) != 0;

// A unithread would take the parked thread's core for its own, and its restartable sequences would never be
// restarted.
void unregister_rseq() {
#if __has_include(<sys/rseq.h>)
  if (__rseq_size == 0) return;
  posix::raw_syscall(SYS_rseq, static_cast<char*>(current_thread_pointer()) + __rseq_offset,
                     std::max(__rseq_size, 32U), RSEQ_FLAG_UNREGISTER, RSEQ_SIG);
#endif
}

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
  unregister_rseq();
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
