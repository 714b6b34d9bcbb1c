// The one process: its program, its identity and its limits.
#include <sys/resource.h>
#include <sys/times.h>

#include <climits>

#include "unikernel/files/descriptors.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

u64 hard_descriptor_limit = most_descriptors;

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

rlimit limit_on(int resource) {
  if (resource == RLIMIT_NOFILE) return {descriptor_limit(), hard_descriptor_limit};
  const bool is_none = resource == RLIMIT_CORE || resource == RLIMIT_MEMLOCK;
  const rlim_t limit = resource == RLIMIT_STACK ? main_stack_bytes : is_none ? 0 : RLIM_INFINITY;
  return {limit, limit};
}

// Only the limit on descriptors can change.
i64 change_limit(int resource, u64 address, u64 old_address) {
  if (resource < 0 || resource >= RLIM_NLIMITS) return -EINVAL;
  const rlimit old = limit_on(resource);
  const std::optional<rlimit> wanted = address != 0 ? read_program<rlimit>(address) : old;
  if (!wanted) return -EFAULT;
  if (wanted->rlim_cur > wanted->rlim_max) return -EINVAL;
  if (resource == RLIMIT_NOFILE ? wanted->rlim_max > most_descriptors : wanted->rlim_cur != old.rlim_cur)
    return -EPERM;
  if (resource == RLIMIT_NOFILE) {
    descriptor_limit() = wanted->rlim_cur;
    hard_descriptor_limit = wanted->rlim_max;
  }
  return offer(old_address, old);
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

// The only user and group is root. An id of -1 is left alone.
i64 stay_root(const Syscall& call, size_t ids) {
  for (size_t index = 0; index < ids; ++index) {
    if (call.integer(index) != 0 && call.integer(index) != -1) return -EPERM;
  }
  return 0;
}

}  // namespace

Outcome process_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_execve:
      return execve(call[0], call[1], call[2]);
    case __NR_exit_group:
      exit_program(call.integer(0));
    case __NR_wait4:
    case __NR_waitid:
      return -ECHILD;
    case __NR_getpid:
    case __NR_getpgrp:
      return process_id;
    case __NR_getpgid:
    case __NR_getsid:
      return static_cast<u32>(call.integer(0)) <= process_id ? i64{process_id} : -ESRCH;
    case __NR_setpgid:
    case __NR_setsid:  // it leads its session already
      return -EPERM;
    case __NR_getppid:
    case __NR_getuid:
    case __NR_geteuid:
    case __NR_getgid:
    case __NR_getegid:
    case __NR_getgroups:
      return 0;
    case __NR_getresuid:
    case __NR_getresgid:
      return write_program(call[0], 0) && write_program(call[1], 0) ? reply_with(call[2], 0) : -EFAULT;
    case __NR_setuid:
    case __NR_setgid:
      return stay_root(call, 1);
    case __NR_setreuid:
    case __NR_setregid:
      return stay_root(call, 2);
    case __NR_setresuid:
    case __NR_setresgid:
      return stay_root(call, 3);
    case __NR_setgroups:
      return call.integer(0) == 0 || (call.integer(0) == 1 && read_program<u32>(call[1]) == 0U) ? 0 : -EPERM;
    case __NR_getpriority:
      return 20;  // a niceness of 0
    case __NR_setpriority:
      return call.integer(2) == 0 ? 0 : -EPERM;
    case __NR_getrlimit:
      return change_limit(call.integer(0), 0, call[1]);
    case __NR_setrlimit:
      return change_limit(call.integer(0), call[1], 0);
    case __NR_prlimit64:
      return static_cast<u32>(call.integer(0)) <= process_id ? change_limit(call.integer(1), call[2], call[3])
                                                             : -ESRCH;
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
