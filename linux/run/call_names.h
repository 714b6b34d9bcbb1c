// The names of the system calls that Farseal makes and a seccomp filter may forbid, for messages.
#pragma once

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>

#include "base/bytes.h"

namespace farseal::run {

inline std::string name_of_call(u64 number) {
  struct Named {
    u64 number;
    const char* name;
  };
#define NAMED(name) \
  Named { SYS_##name, #name }
  static constexpr std::array calls{NAMED(chdir),
                                    NAMED(clone),
                                    NAMED(close),
                                    NAMED(close_range),
                                    NAMED(get_mempolicy),
                                    NAMED(get_robust_list),
                                    NAMED(getpid),
                                    NAMED(ioctl),
                                    NAMED(madvise),
                                    NAMED(mbind),
                                    NAMED(mlock),
                                    NAMED(mmap),
                                    NAMED(mprotect),
                                    NAMED(openat2),
                                    NAMED(pidfd_getfd),
                                    NAMED(pidfd_open),
                                    NAMED(pidfd_send_signal),
                                    NAMED(prctl),
                                    NAMED(process_madvise),
                                    NAMED(process_vm_readv),
                                    NAMED(process_vm_writev),
                                    NAMED(ptrace),
                                    NAMED(recvmsg),
                                    NAMED(sched_setaffinity),
                                    NAMED(seccomp),
                                    NAMED(setpgid),
                                    NAMED(setsid),
                                    NAMED(signalfd4),
                                    NAMED(socketpair),
                                    NAMED(userfaultfd),
                                    NAMED(wait4)};
#undef NAMED
  const auto* found = std::ranges::find(calls, number, &Named::number);
  return found != calls.end() ? found->name : "system call " + std::to_string(number);
}

// The errors with which filters refuse a call.
constexpr bool is_refusal(i64 error) { return error == EPERM || error == EACCES || error == ENOSYS; }

}  // namespace farseal::run
