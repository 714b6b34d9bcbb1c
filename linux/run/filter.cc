#include "linux/run/filter.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>

#include "linux/run/kernel.h"

namespace farseal::run {
namespace {

using Code = std::vector<sock_filter>;

constexpr u32 allow = SECCOMP_RET_ALLOW;
constexpr u32 trace = SECCOMP_RET_TRACE;
constexpr u32 fail_with(u32 error) { return SECCOMP_RET_ERRNO | error; }
constexpr u32 x32_calls = 0x4000'0000;

Code operator+(Code first, const Code& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Code load(u32 offset) { return {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)}; }
Code argument(u32 index) { return load(offsetof(seccomp_data, args) + index * sizeof(u64)); }
Code masked(u32 mask) { return {BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask)}; }
Code give(u32 verdict) { return {BPF_STMT(BPF_RET | BPF_K, verdict)}; }

// Runs `then` if what was last loaded passes the test.
Code when(u16 test, u32 value, const Code& then) {
  return Code{{static_cast<u16>(BPF_JMP | test | BPF_K), 0, static_cast<u8>(then.size()), value}} + then;
}
Code when_any_bit(u32 bits, u32 verdict) { return when(BPF_JSET, bits, give(verdict)); }
Code when_one_of(std::initializer_list<u32> values, u32 verdict) {
  Code code;
  for (const u32 value : values) code = code + when(BPF_JEQ, value, give(verdict));
  return code;
}
Code for_call(u32 number, const Code& tests) { return when(BPF_JEQ, number, tests + give(allow)); }

// The tests start with the call's number loaded.
Code for_x86_64(const Code& tests, u32 other_abi) {
  return load(offsetof(seccomp_data, arch)) +
         Code{BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0)} + give(other_abi) +
         load(offsetof(seccomp_data, nr)) + when(BPF_JGE, x32_calls, give(other_abi)) + tests;
}

Code advice_in(u32 index, u32 verdict) {
  return argument(5) + when_one_of({agents_mark}, allow) + argument(index) +
         when_one_of({MADV_DONTNEED, MADV_FREE, advice_dontneed_locked, advice_guard_install, MADV_DONTFORK,
                      MADV_DOFORK, MADV_WIPEONFORK, MADV_KEEPONFORK},
                     verdict);
}

// Any file that is opened for reading may be a pagemap.
Code opening() {
  const auto flags_in = [](u32 index) {
    return argument(index) + when_any_bit(O_WRONLY | O_DIRECTORY | O_PATH, allow) + give(trace);
  };
  return for_call(SYS_open, flags_in(1)) + for_call(SYS_openat, flags_in(2)) +
         when_one_of({SYS_openat2}, trace);
}

// A program's own userfaultfd.
Code userfault_calls() {
  return for_call(SYS_ioctl,
                  argument(5) + when_one_of({agents_mark}, allow) + argument(1) +
                      when_one_of({UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, move_ioctl}, trace));
}

// The call succeeds and does nothing. Leaves the call's number loaded.
Code huge_pages_stay_off() {
  return when(
      BPF_JEQ, SYS_prctl,
      argument(0) + when_one_of({PR_SET_THP_DISABLE}, fail_with(0)) + load(offsetof(seccomp_data, nr)));
}

// After any of these, a process might no longer be able to start an agent.
Code confining_calls() {
  constexpr u32 stop = trace | confining_call_stop;
  constexpr u32 set_mdwe = 65;
  const Code limits = when_one_of({RLIMIT_NPROC, RLIMIT_NOFILE, RLIMIT_AS, RLIMIT_DATA}, stop);
  return when_one_of({SYS_seccomp, SYS_unshare, SYS_setns, SYS_setuid, SYS_setreuid, SYS_setresuid,
                      SYS_capset, SYS_sched_setattr},
                     stop) +
         for_call(SYS_prctl, argument(0) + when_one_of({PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER,
                                                        PR_SET_SYSCALL_USER_DISPATCH, set_mdwe},
                                                       stop)) +
         for_call(SYS_setrlimit, argument(0) + limits) +
         for_call(SYS_prlimit64, argument(2) + when_one_of({0}, allow) + argument(1) + limits);
}

}  // namespace

// What cannot be followed fails as on an older kernel, for which every C library has a way round.
Code program_filter(bool forbids_huge_pages) {
  constexpr u32 lock_pi2 = 13;
  const Code futexes_that_cannot_fault =
      argument(1) + masked(FUTEX_PRIVATE_FLAG - 1) +
      when_one_of({FUTEX_WAKE_OP, FUTEX_LOCK_PI, FUTEX_UNLOCK_PI, FUTEX_TRYLOCK_PI, FUTEX_WAIT_REQUEUE_PI,
                   FUTEX_CMP_REQUEUE_PI, lock_pi2},
                  trace);
  return for_x86_64(
      for_call(SYS_futex, futexes_that_cannot_fault) +
          for_call(SYS_mmap, argument(3) + when_any_bit(MAP_ANONYMOUS | MAP_FIXED, trace) + argument(5) +
                                 when_one_of({IORING_OFF_SQES}, trace)) +
          for_call(SYS_madvise, advice_in(2, trace)) + for_call(SYS_process_madvise, advice_in(3, trace)) +
          (forbids_huge_pages ? huge_pages_stay_off() : Code{}) + confining_calls() +
          for_call(SYS_shmat, argument(2) + when_any_bit(SHM_REMAP, fail_with(EINVAL))) +
          when_one_of({SYS_munmap, SYS_mremap, SYS_brk, SYS_mlock, SYS_mlock2, SYS_mlockall, SYS_munlock,
                       SYS_munlockall, SYS_mincore, SYS_io_uring_setup, SYS_clone, SYS_fork, SYS_vfork,
                       SYS_set_tid_address, SYS_sched_getaffinity, SYS_sched_setaffinity},
                      trace) +
          when_one_of({SYS_clone3, mseal_call}, fail_with(ENOSYS)) + opening() + userfault_calls() +
          give(allow),
      fail_with(ENOSYS));
}

Code pagemap_filter(u32 descriptor) {
  const Code calls =
      when_one_of({SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2, SYS_dup, SYS_dup2, SYS_dup3},
                  trace) +
      for_call(SYS_fcntl, argument(1) + when_one_of({F_DUPFD, F_DUPFD_CLOEXEC}, trace)) +
      for_call(SYS_ioctl, argument(1) + when_one_of({scan_ioctl}, trace));
  if (descriptor == every_descriptor) return for_x86_64(calls + give(allow), allow);
  return for_x86_64(
      argument(0) + when(BPF_JEQ, descriptor, load(offsetof(seccomp_data, nr)) + calls) + give(allow), allow);
}

Code agent_filter() {
  constexpr u32 ask = trace | agents_filter_stop;
  return for_x86_64(
      for_call(SYS_ioctl, argument(1) + when_one_of({static_cast<u32>(move_ioctl)}, allow) + give(ask)) +
          for_call(SYS_mbind, argument(5) + when_any_bit(MPOL_MF_MOVE_ALL, ask)) +
          when_one_of({SYS_madvise, SYS_process_madvise, SYS_get_mempolicy}, allow) + give(ask),
      SECCOMP_RET_KILL_PROCESS);
}

}  // namespace farseal::run
