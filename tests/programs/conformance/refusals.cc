// Arguments that Linux refuses, for the calls on the process, its threads, signals, time and descriptors.
#include <linux/futex.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "tests/programs/conformance/conformance.h"

#define REFUSES(error, name, ...) CHECK_FAILS(raw_call(SYS_##name, __VA_ARGS__), error)

namespace conformance {
namespace {

constexpr long wild = 8;  // as a pointer

// Gives every argument all of its register, and those that are left out zeros.
template <typename... Arguments>
long raw_call(long number, Arguments... given) {
  const long words[6] = {(long)given...};  // NOLINT: pointers and numbers alike
  return syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

BEHAVIOUR(refusals, of_the_process) {
  long room[32] = {};
  REFUSES(EINVAL, wait4, -1, 0, 0x100);
  REFUSES(EINVAL, waitid, P_ALL, 0, room, 0);
  REFUSES(EINVAL, waitid, 9, 0, room, WEXITED);
  REFUSES(EINVAL, waitid, P_PID, 0, room, WEXITED);
  REFUSES(EINVAL, setpgid, 0, -1);
  REFUSES(ESRCH, setpgid, unused_id, 0);
  REFUSES(ESRCH, getpgid, unused_id);
  REFUSES(ESRCH, getsid, -1);
  REFUSES(EFAULT, getrlimit, RLIMIT_CPU, 0);
  REFUSES(EFAULT, setrlimit, RLIMIT_CPU, 0);
  REFUSES(ESRCH, prlimit64, unused_id, RLIMIT_CPU, 0, room);
  REFUSES(EINVAL, prlimit64, 0, -1, 0, room);
  REFUSES(EINVAL, getrusage, 5, room);
  REFUSES(EFAULT, times, wild);
  REFUSES(EFAULT, uname, wild);
  REFUSES(EFAULT, sysinfo, wild);
  REFUSES(EFAULT, getresuid, room, room, wild);
  REFUSES(EFAULT, capget, 0, 0);
  REFUSES(EINVAL, capget, room, room + 1);
  REFUSES(EINVAL, getrandom, room, 1, 8);
  REFUSES(EINVAL, getrandom, room, 1, GRND_RANDOM | GRND_INSECURE);
  REFUSES(EINVAL, prctl, -1);
  REFUSES(EINVAL, prctl, PR_SET_DUMPABLE, 2);
  REFUSES(EINVAL, prctl, PR_SET_KEEPCAPS, 2);
  REFUSES(EINVAL, prctl, PR_SET_PDEATHSIG, 65);
  REFUSES(EINVAL, prctl, PR_SET_NO_NEW_PRIVS, 0);
  REFUSES(EINVAL, prctl, PR_GET_NO_NEW_PRIVS, 1);
  REFUSES(EINVAL, prctl, PR_CAPBSET_READ, 99);
  REFUSES(EFAULT, prctl, PR_SET_NAME, wild);
}

BEHAVIOUR(refusals, of_threads) {
  long room[32] = {};
  REFUSES(EINVAL, clone, CLONE_SIGHAND);
  REFUSES(EINVAL, clone, CLONE_VM | CLONE_THREAD);
  REFUSES(EINVAL, sched_getaffinity, 0, 0, room);
  REFUSES(EINVAL, sched_getaffinity, 0, sizeof(room) - 1, room);
  REFUSES(ESRCH, sched_getaffinity, unused_id, sizeof(room), room);
  REFUSES(EINVAL, sched_setaffinity, 0, sizeof(room), room);
  REFUSES(EINVAL, sched_getscheduler, -1);
  REFUSES(ESRCH, sched_getscheduler, unused_id);
  REFUSES(EINVAL, sched_getparam, 0, 0);
  REFUSES(ESRCH, sched_getparam, unused_id, room);
  REFUSES(EINVAL, sched_setparam, -1, room);
  REFUSES(EINVAL, sched_setscheduler, 0, SCHED_OTHER, 0);
  REFUSES(EINVAL, sched_setscheduler, 0, -1, room);
  REFUSES(EFAULT, sched_setscheduler, 0, SCHED_OTHER, wild);
  REFUSES(ESRCH, sched_setscheduler, unused_id, SCHED_OTHER, room);
  REFUSES(EINVAL, sched_getattr, 0, room, 8, 0);
  REFUSES(EINVAL, sched_getattr, 0, room, 48, 0x100);
  REFUSES(EINVAL, sched_get_priority_max, 99);
  REFUSES(EINVAL, sched_rr_get_interval, -1, room);
  REFUSES(EFAULT, sched_rr_get_interval, 0, wild);
  REFUSES(ENOSYS, futex, room, FUTEX_WAKE | FUTEX_CLOCK_REALTIME, 1);
  REFUSES(EFAULT, futex, wild, FUTEX_WAKE, 1);
  REFUSES(EINVAL, futex, room, FUTEX_WAKE_BITSET, 1, 0, 0, 0);
  REFUSES(EFAULT, futex, room, FUTEX_REQUEUE, 1, 1, wild);
  REFUSES(EINVAL, set_robust_list, room, 1);
  REFUSES(ESRCH, get_robust_list, unused_id, room, room);
  if (raw_call(SYS_clone3, room, 0) == -1 && errno == ENOSYS) return;  // as in many a container
  REFUSES(EINVAL, clone3, room, 8);
  REFUSES(E2BIG, clone3, room, 2 * page);
  room[31] = 1;
  REFUSES(E2BIG, clone3, room, sizeof(room));
  room[6] = page;  // a size, with no stack
  REFUSES(EINVAL, clone3, room, 64);
}

BEHAVIOUR(refusals, of_signals) {
  long room[32] = {};
  REFUSES(EINVAL, rt_sigaction, SIGUSR1, 0, room, 4);
  REFUSES(EINVAL, rt_sigprocmask, SIG_BLOCK, 0, room, 4);
  REFUSES(EINVAL, rt_sigpending, room, 9);
  REFUSES(EFAULT, rt_sigsuspend, 0, 8);
  REFUSES(EINVAL, rt_sigtimedwait, room, 0, 0, 4);
  REFUSES(EINVAL, kill, getpid(), 65);
  REFUSES(ESRCH, kill, unused_id, 0);
  REFUSES(EINVAL, tgkill, 0, gettid(), 0);
  REFUSES(EINVAL, rt_tgsigqueueinfo, -1, gettid(), 0, room);
  in_parallel(1, [&](int) { REFUSES(EPERM, rt_sigqueueinfo, getpid(), 0, room); });
  REFUSES(EINVAL, signalfd4, -1, room, 8, 1);

  struct sigaction action {};
  action.sa_handler = SIG_IGN;
  action.sa_flags = SA_RESTART | 0x400;  // SA_UNSUPPORTED
  action.sa_mask = set_of({SIGKILL, SIGHUP});
  CHECK(sigaction(SIGUSR1, &action, nullptr) == 0 && sigaction(SIGUSR1, nullptr, &action) == 0);
  CHECK((action.sa_flags & (SA_RESTART | 0x400)) == SA_RESTART && sigismember(&action.sa_mask, SIGKILL) == 0);
}

BEHAVIOUR(refusals, of_time) {
  long room[32] = {};
  REFUSES(EINVAL, clock_gettime, 99, room);
  REFUSES(EINVAL, clock_getres, -1, room);
  REFUSES(EINVAL, clock_nanosleep, 99, 0, room, 0);
  REFUSES(EOPNOTSUPP, clock_nanosleep, CLOCK_MONOTONIC_RAW, 0, room, 0);
  REFUSES(EOPNOTSUPP, clock_nanosleep, CLOCK_THREAD_CPUTIME_ID, 0, room, 0);
  REFUSES(EFAULT, nanosleep, 0, 0);
  REFUSES(EOPNOTSUPP, timer_create, CLOCK_REALTIME_COARSE, 0, room);
  REFUSES(EFAULT, timer_create, CLOCK_MONOTONIC, 0, wild);
  REFUSES(EINVAL, timer_settime, 0, 0, 0, 0);
  REFUSES(EINVAL, timer_gettime, unused_id, room);
  REFUSES(EINVAL, timerfd_create, CLOCK_MONOTONIC_RAW, 0);
  REFUSES(EINVAL, timerfd_settime, timerfd_create(CLOCK_BOOTTIME, 0), 4, room, 0);
  REFUSES(EINVAL, setitimer, 3, room, 0);
}

BEHAVIOUR(refusals, of_descriptors) {
  int count = 0;
  char name[251] = {};
  const int path = open(".", O_PATH);
  CHECK(fcntl(path, F_GETFD) == 0 && (fcntl(path, F_GETFL) & O_PATH) != 0);
  REFUSES(EBADF, fcntl, path, F_SETFL, O_NONBLOCK);
  REFUSES(EBADF, ioctl, path, FIONBIO, &count);
  REFUSES(EINVAL, fcntl, open("/dev/null", O_RDONLY), F_SETFL, O_DIRECT);
  REFUSES(EINVAL, fcntl, path, F_DUPFD, -1);
  REFUSES(EBADF, timerfd_gettime, path, name);
  REFUSES(EBADF, inotify_rm_watch, path, 1);
  REFUSES(EBADF, dup2, path, -1);
  REFUSES(EINVAL, dup3, path, path, 0);
  REFUSES(EINVAL, pipe2, name, O_APPEND);
  REFUSES(EFAULT, pipe2, wild, 0);
  REFUSES(EINVAL, eventfd2, 0, 2);
  REFUSES(EINVAL, memfd_create, name, 0x100);
  REFUSES(EFAULT, memfd_create, wild, 0);
  memset(name, 'x', sizeof(name) - 1);
  REFUSES(EINVAL, memfd_create, name, 0);
  CHECK(memfd_create(name + 1, 0) >= 0);
}

}  // namespace
}  // namespace conformance
