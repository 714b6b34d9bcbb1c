// The machine, and entropy.
#include <sys/random.h>
#include <sys/sysinfo.h>

#include "unikernel/files/root.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/load.h"
#include "unikernel/process/system_name.h"
#include "unikernel/process/threads.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

i64 describe_system(u64 address) {
  struct sysinfo information {};
  information.uptime = static_cast<long>(monotonic_ns() / ns_per_second);
  information.totalram = far_memory().total;
  information.freeram = far_memory().free;
  static_assert(load_fraction_bits == SI_LOAD_SHIFT);
  std::ranges::copy(load_averages(), information.loads);
  information.procs = all_threads().size();
  information.mem_unit = 1;
  return reply_with(address, information);
}

i64 set_name(std::span<char> name, u64 address, u32 length) {
  std::array<char, sizeof(utsname::nodename)> wanted{};
  if (!has_capability(CAP_SYS_ADMIN)) return -EPERM;
  if (length >= wanted.size()) return -EINVAL;
  if (!copy_from_program(wanted.data(), address, length)) return -EFAULT;
  std::ranges::copy(wanted, name.begin());
  return 0;
}

i64 get_random(u64 address, u64 bytes, int flags) {
  if ((flags & ~(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE)) != 0 ||
      (~flags & (GRND_RANDOM | GRND_INSECURE)) == 0)
    return -EINVAL;
  Transfer transfer(address, bytes);
  const i64 error = give_random(transfer);
  return transfer.done() > 0 ? static_cast<i64>(transfer.done()) : error;
}

}  // namespace

Outcome system_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_uname:
      return reply_with(call[0], system_name);
    case __NR_sethostname:
      return set_name(system_name.nodename, call[0], call.integer(1));
    case __NR_setdomainname:
      return set_name(system_name.domainname, call[0], call.integer(1));
    case __NR_sysinfo:
      return describe_system(call[0]);
    case __NR_getrandom:
      return get_random(call[0], call[1], call.integer(2));
    case __NR_personality:  // Linux's own is the only one
      return call.integer(0) == -1 || call.integer(0) == 0 ? 0 : -EINVAL;
    case __NR_settimeofday:
    case __NR_clock_settime:
      return -EPERM;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
