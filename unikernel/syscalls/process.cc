// The one process: its program, its limits and what it has used.
#include <sys/resource.h>
#include <sys/times.h>
#include <sys/wait.h>

#include <climits>

#include "unikernel/memory/paging.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr u32 any_waits_options = WNOHANG | WUNTRACED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;

// `room` is what is left on the new stack for strings and their pointers.
i64 read_strings(u64 array, Buffer& strings, size_t& room) {
  for (; array != 0; array += sizeof(u64)) {
    const std::optional<u64> address = read_program<u64>(array);
    if (!address) return -EFAULT;
    if (*address == 0) break;
    constexpr size_t overhead = sizeof(u64) + 1;
    if (room < overhead) return -E2BIG;
    const size_t before = strings.size();
    const i64 error = append_string(strings, *address, before + room - overhead);
    if (error != 0) return error == -ENAMETOOLONG ? -E2BIG : error;
    room -= strings.size() - before + overhead;
    strings.append({"\0", 1});
  }
  return 0;
}

i64 execve(u64 path, u64 arguments, u64 variables) {
  Invocation invocation;
  size_t room = largest_strings_bytes;
  if (const i64 error = append_string(invocation.path, path, PATH_MAX - 1)) return error;
  if (const i64 error = read_strings(arguments, invocation.arguments, room)) return error;
  if (const i64 error = read_strings(variables, invocation.variables, room)) return error;
  if (invocation.arguments.size() == 0) invocation.arguments.append({"\0", 1});
  Text fault;
  return execute(invocation, current_thread().frame(), fault);
}

// 0 is the caller's. Linux takes any thread's id for its process's.
bool names_process(int id) { return id == 0 || id == process_id || find_thread(id) != nullptr; }

i64 change_limit(int process, u32 resource, u64 address, u64 old_address) {
  const std::optional<rlimit> wanted = address != 0 ? read_program<rlimit>(address) : std::nullopt;
  if (address != 0 && !wanted) return -EFAULT;
  if (!names_process(process)) return -ESRCH;
  if (resource >= RLIM_NLIMITS) return -EINVAL;
  const rlimit old = limit_on(static_cast<int>(resource));
  if (const i64 error = wanted ? set_limit(static_cast<int>(resource), *wanted) : 0) return error;
  return offer(old_address, old);
}

// There are never any children.
i64 wait_for_id(u32 kind, int id, u32 options) {
  constexpr u32 changes = WEXITED | WSTOPPED | WCONTINUED;
  if ((options & ~(changes | any_waits_options | WNOWAIT)) != 0 || (options & changes) == 0 || kind > P_PIDFD)
    return -EINVAL;
  if (kind != P_ALL && id < (kind == P_PID ? 1 : 0)) return -EINVAL;
  return kind == P_PIDFD ? -EBADF : -ECHILD;
}

// All time counts as the user's.
i64 describe_usage(int who, u64 address) {
  rusage usage{};
  if (who != RUSAGE_SELF && who != RUSAGE_THREAD)
    return who == RUSAGE_CHILDREN ? reply_with(address, usage) : -EINVAL;
  const dilos::Counters& counters = pager().counters();
  usage.ru_utime = as_timeval(who == RUSAGE_SELF ? process_cpu_time_ns() : cpu_time_ns(current_thread()));
  usage.ru_maxrss = static_cast<long>(counters.peak_local_bytes() / kib);
  usage.ru_minflt = static_cast<long>(counters.zero_fills.get());
  usage.ru_majflt = static_cast<long>(counters.fetches.get() - counters.prefetches.get());
  return reply_with(address, usage);
}

}  // namespace

Outcome process_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_execve:
      return execve(call[0], call[1], call[2]);
    case __NR_exit_group:
      exit_program(call.integer(0));
    case __NR_wait4:
      return (call.integer(2) & ~any_waits_options) != 0 ? -EINVAL
             : call.integer(0) == INT_MIN                ? -ESRCH
                                                         : -ECHILD;
    case __NR_waitid:
      return wait_for_id(call.integer(0), call.integer(1), call.integer(3));
    case __NR_getpid:
    case __NR_getpgrp:
      return process_id;
    case __NR_getppid:
      return 0;
    case __NR_getpgid:
    case __NR_getsid:
      return names_process(call.integer(0)) ? i64{process_id} : -ESRCH;
    case __NR_setpgid:
      if ((call.integer(1) != 0 ? call.integer(1) : call.integer(0)) < 0) return -EINVAL;
      return names_process(call.integer(0)) ? -EPERM : -ESRCH;
    case __NR_setsid:  // it leads its session already
      return -EPERM;
    case __NR_getrlimit:
      return call[1] != 0 ? change_limit(0, call.integer(0), 0, call[1]) : -EFAULT;
    case __NR_setrlimit:
      return call[1] != 0 ? change_limit(0, call.integer(0), call[1], 0) : -EFAULT;
    case __NR_prlimit64:
      return change_limit(call.integer(0), call.integer(1), call[2], call[3]);
    case __NR_getrusage:
      return describe_usage(call.integer(0), call[1]);
    case __NR_times:
      if (offer(call[0], tms{static_cast<clock_t>(process_cpu_time_ns() / ns_per_clock_tick), 0, 0, 0}) != 0)
        return -EFAULT;
      return monotonic_ns() / ns_per_clock_tick;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
