// The machine, and entropy.
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "unikernel/files/root.h"
#include "unikernel/memory/paging.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// The release is that of the Linux interface on offer; C libraries check it.
constexpr utsname identity{"Linux", "farseal", "5.15.0", "Farseal", "x86_64", "(none)"};

i64 describe_system(u64 address) {
  struct sysinfo information {};
  information.uptime = static_cast<long>(monotonic_ns() / ns_per_second);
  information.totalram = far_memory().total;
  information.freeram = far_memory().free;
  information.procs = 1;
  information.mem_unit = 1;
  return reply_with(address, information);
}

}  // namespace

Outcome system_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_uname:
      return reply_with(call[0], identity);
    case __NR_sysinfo:
      return describe_system(call[0]);
    case __NR_getrandom: {
      Transfer transfer(call[0], call[1]);
      const i64 error = give_random(transfer);
      return transfer.done() > 0 ? static_cast<i64>(transfer.done()) : error;
    }
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
