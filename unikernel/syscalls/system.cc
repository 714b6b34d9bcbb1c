// Who and where the program is, its limits, and entropy.
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "unikernel/machine/clock.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/process/loader.h"
#include "unikernel/process/threads.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// The release is that of the Linux interface on offer; C libraries check it.
constexpr utsname identity{"Linux", "farseal", "5.15.0", "Farseal", "x86_64", "(none)"};

i64 get_limit(int resource, u64 address) {
  if (resource < 0 || resource >= RLIM_NLIMITS) return -EINVAL;
  const rlim_t limit = resource == RLIMIT_STACK    ? main_stack_bytes
                       : resource == RLIMIT_NOFILE ? max_descriptors
                                                   : RLIM_INFINITY;
  return address != 0 ? reply_with(address, rlimit{limit, limit}) : 0;
}

// The program's memory is as large as the memory node.
i64 describe_system(u64 address) {
  const launch::SharedBlock& block = shared_block();
  struct sysinfo information {};
  information.uptime = static_cast<long>(monotonic_ns() / ns_per_second);
  information.totalram = block.far_bytes;
  information.freeram = block.far_bytes - std::min(block.far_bytes, block.status.counters.remote_bytes.get());
  information.procs = 1;
  information.mem_unit = 1;
  return reply_with(address, information);
}

}  // namespace

i64 random_to_program(u64 buffer, u64 bytes) {
  std::array<u8, 256> block{};
  for (u64 done = 0; done < bytes; done += block.size()) {
    const auto piece = std::span(block).first(std::min<u64>(block.size(), bytes - done));
    fill_random(piece);
    if (!copy_to_program(buffer + done, piece.data(), piece.size())) return -EFAULT;
  }
  return static_cast<i64>(bytes);
}

Outcome system_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_getpid:
      return process_id;
    case __NR_getppid:
    case __NR_getuid:
    case __NR_geteuid:
    case __NR_getgid:
    case __NR_getegid:
      return 0;
    case __NR_setuid:
    case __NR_setgid:
      return call.integer(0) == 0 ? 0 : -EPERM;
    case __NR_uname:
      return reply_with(call[0], identity);
    case __NR_getrlimit:
      return get_limit(call.integer(0), call[1]);
    case __NR_prlimit64:
      return call[2] != 0 ? -EPERM : get_limit(call.integer(1), call[3]);
    case __NR_sysinfo:
      return describe_system(call[0]);
    case __NR_getrandom:
      return random_to_program(call[0], call[1]);
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
