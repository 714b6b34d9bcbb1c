#include "linux/harmless_calls.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <climits>
#include <csignal>

#include "linux/region_map.h"

namespace farseal::linux_host {
namespace {

static_assert(SIGBUS == 7 && SIGSYS == 31);

bool is_local(u64 address, u64 bytes) { return !find_far_range(PageRange::of(address, bytes)); }

// For paths and structures, none of which is longer than a page.
template <typename... Addresses>
bool are_local(Addresses... addresses) {
  return (is_local(addresses, page_bytes) && ...);
}

bool is_local_vector(u64 address, u64 count) {
  if (address == 0 || count > IOV_MAX || !is_local(address, count * sizeof(iovec))) return false;
  return std::ranges::all_of(
      std::span(reinterpret_cast<const iovec*>(address), count),
      [](const iovec& part) { return is_local(reinterpret_cast<u64>(part.iov_base), part.iov_len); });
}

bool is_harmless_action(u64 number, u64 action) {
  if (number == SIGBUS || number == SIGSYS) return false;
  return action == 0 || (reinterpret_cast<const KernelAction*>(action)->mask & watch_signals) == 0;
}

}  // namespace

bool is_harmless_call(u64 number, const std::array<u64, 6>& arguments) {
  const auto [a, b, c, d, e, f] = arguments;
  switch (number) {
    case SYS_brk:
    case SYS_close:
    case SYS_dup:
    case SYS_dup2:
    case SYS_dup3:
    case SYS_exit_group:
    case SYS_fadvise64:
    case SYS_fdatasync:
    case SYS_fsync:
    case SYS_ftruncate:
    case SYS_getegid:
    case SYS_geteuid:
    case SYS_getgid:
    case SYS_getpid:
    case SYS_getppid:
    case SYS_gettid:
    case SYS_getuid:
    case SYS_listen:
    case SYS_lseek:
    case SYS_sched_yield:
    case SYS_shutdown:
    case SYS_socket:
    case SYS_epoll_create1:
    case SYS_alarm:
      return true;
    case SYS_read:
    case SYS_write:
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_getdents64:
    case SYS_bind:
    case SYS_connect:
      return is_local(b, c);
    case SYS_readv:
    case SYS_writev:
      return is_local_vector(b, c);
    case SYS_sendto:
    case SYS_recvfrom:
      return is_local(b, c) && are_local(e, f);
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mprotect:
    case SYS_madvise:
    case SYS_getrandom:
    case SYS_getcwd:
      return is_local(a, b);
    case SYS_mremap:
      return is_local(a, std::max(b, c)) && d <= 1;  // with no address to move to
    case SYS_mincore:
      return is_local(c, b / page_bytes + 1);
    case SYS_memfd_create:
    case SYS_access:
    case SYS_unlink:
    case SYS_mkdir:
    case SYS_pipe2:
    case SYS_sysinfo:
    case SYS_uname:
    case SYS_times:
      return are_local(a);
    case SYS_openat:
    case SYS_fstat:
    case SYS_clock_gettime:
    case SYS_getrusage:
      return are_local(b);
    case SYS_rename:
    case SYS_nanosleep:
    case SYS_readlink:
      return are_local(a, b);
    case SYS_setitimer:
    case SYS_newfstatat:
    case SYS_accept:
    case SYS_accept4:
    case SYS_getsockname:
      return are_local(b, c);
    case SYS_clock_nanosleep:
    case SYS_prlimit64:
    case SYS_sched_getaffinity:
      return are_local(c, d);
    case SYS_epoll_ctl:
      return are_local(d);
    case SYS_poll:
      return is_local(a, b * sizeof(pollfd));
    case SYS_epoll_wait:
      return is_local(b, c * sizeof(epoll_event));
    case SYS_futex:
      return b == FUTEX_WAKE_PRIVATE;
    case SYS_fcntl:
      return b <= F_SETFL;
    case SYS_ioctl:
      return b == TCGETS && are_local(c);
    case SYS_rt_sigaction:
      return are_local(b, c) && is_harmless_action(a, b);
    default:
      return false;
  }
}

}  // namespace farseal::linux_host
