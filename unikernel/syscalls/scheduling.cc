// Where a thread may run, and for how long at a time. There are no real-time policies.
#include "unikernel/process/scheduling.h"

#include <sched.h>

#include "unikernel/machine/cores.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/threads.h"
#include "unikernel/support/views.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr int highest_real_time_priority = 99;
constexpr int same_policy = -1;

// The second version of struct sched_attr. The first ends before the last two.
struct Attributes {
  u32 bytes, policy;
  u64 flags;
  int nice;
  u32 priority;
  u64 runtime, deadline, period;
  u32 least_use, most_use;
};
constexpr size_t first_attributes_bytes = offsetof(Attributes, least_use);
constexpr u64 resets_on_fork_flag = 1;
constexpr u64 keep_policy_flag = 8;
constexpr u64 keep_parameters_flag = 16;
constexpr u64 clamp_flags = 32 | 64;
constexpr u64 all_attribute_flags = 127;

template <typename Action>
i64 with_thread(int id, Action action) {
  Thread* thread = id == 0 ? &current_thread() : find_thread(id);
  return thread != nullptr ? action(*thread) : -ESRCH;
}

// For the calls to which a negative id is invalid, and not just unknown.
template <typename Action>
i64 with_valid_thread(int id, Action action) {
  return id < 0 ? -EINVAL : with_thread(id, action);
}

i64 get_affinity(int id, u32 bytes, u64 address) {
  if (bytes == 0 || bytes % sizeof(u64) != 0) return -EINVAL;
  return with_thread(id, [=](const Thread& thread) {
    return write_program(address, u64{thread.allowed_cores}) ? static_cast<i64>(sizeof(u64)) : -EFAULT;
  });
}

i64 set_affinity(int id, u64 bytes, u64 address) {
  u64 cores = 0;
  if (!copy_from_program(&cores, address, std::min(bytes, sizeof(cores)))) return -EFAULT;
  return with_thread(id, [=](Thread& thread) {
    if ((cores & all_cores()) == 0) return -EINVAL;
    if (thread.is_serving) return (cores & thread.allowed_cores) != 0 ? 0 : -EBUSY;
    thread.allowed_cores = cores & all_cores();
    if (thread.state == Thread::State::awake) alert(thread);
    return 0;
  });
}

bool is_real_time(int policy) { return policy == SCHED_FIFO || policy == SCHED_RR; }
bool is_policy(int policy) {
  return is_real_time(policy) || policy == SCHED_OTHER || policy == SCHED_BATCH || policy == SCHED_IDLE ||
         policy == SCHED_DEADLINE;
}

bool may_have(int nice) {
  return has_capability(CAP_SYS_NICE) || std::cmp_less_equal(20 - nice, soft_limit(RLIMIT_NICE));
}

i64 change(Thread& thread, Priority wanted, u32 real_time_priority) {
  if (!is_policy(wanted.policy) || wanted.policy == SCHED_DEADLINE ||
      real_time_priority > highest_real_time_priority ||
      is_real_time(wanted.policy) != (real_time_priority != 0))
    return -EINVAL;
  const Priority old = thread.priority;
  const bool rises = wanted.nice < old.nice || (old.policy == SCHED_IDLE && wanted.policy != SCHED_IDLE);
  if (is_real_time(wanted.policy) || (rises && !may_have(wanted.nice)) ||
      (old.resets_on_fork && !wanted.resets_on_fork && !has_capability(CAP_SYS_NICE)))
    return -EPERM;
  thread.priority = wanted;
  return 0;
}

i64 set_policy(int id, int policy, u64 address) {
  if (address == 0 || id < 0) return -EINVAL;
  const std::optional<u32> real_time_priority = read_program<u32>(address);
  if (!real_time_priority) return -EFAULT;
  return with_thread(id, [&](Thread& thread) -> i64 {
    Priority wanted = thread.priority;
    if (policy != same_policy) {
      if (!is_policy(policy & ~SCHED_RESET_ON_FORK)) return -EINVAL;
      wanted.policy = static_cast<u8>(policy);
      wanted.resets_on_fork = (policy & SCHED_RESET_ON_FORK) != 0;
    }
    return change(thread, wanted, *real_time_priority);
  });
}

i64 set_attributes(int id, u64 address, int flags) {
  if (address == 0 || id < 0 || flags != 0) return -EINVAL;
  const std::optional<u32> bytes = read_program<u32>(address);
  if (!bytes) return -EFAULT;
  const size_t given = *bytes != 0 ? *bytes : first_attributes_bytes;
  Attributes attributes{};
  const i64 error =
      given < first_attributes_bytes ? -E2BIG : read_extensible(bytes_of(attributes), address, given);
  if (error == -E2BIG) (void)write_program(address, u32{sizeof(attributes)});
  if (error != 0) return error;
  if ((attributes.flags & ~all_attribute_flags) != 0 || !is_policy(static_cast<int>(attributes.policy)))
    return -EINVAL;
  if ((attributes.flags & clamp_flags) != 0) return -EOPNOTSUPP;
  return with_thread(id, [&](Thread& thread) {
    Priority wanted = thread.priority;
    if ((attributes.flags & keep_policy_flag) == 0) {
      wanted.policy = attributes.policy;
      wanted.resets_on_fork = (attributes.flags & resets_on_fork_flag) != 0;
    }
    if ((attributes.flags & keep_parameters_flag) != 0) return change(thread, thread.priority, 0);
    if (wanted.policy != SCHED_IDLE) wanted.nice = Priority::clamp(attributes.nice);
    return change(thread, wanted, attributes.priority);
  });
}

i64 get_attributes(int id, u64 address, u32 room, int flags) {
  if (address == 0 || room < first_attributes_bytes || room > page_bytes || flags != 0) return -EINVAL;
  return with_valid_thread(id, [=](const Thread& thread) {
    Attributes attributes{};
    attributes.bytes = std::min<u32>(room, sizeof(attributes));
    attributes.policy = thread.priority.policy;
    attributes.flags = thread.priority.resets_on_fork ? resets_on_fork_flag : 0;
    attributes.nice = thread.priority.nice;
    return copy_to_program(address, &attributes, attributes.bytes) ? 0 : -EFAULT;
  });
}

// Calls visit(thread) for those that getpriority() and setpriority() mean. Returns 0 or -errno.
template <typename Visit>
i64 for_each_meant(int which, u32 who, Visit visit) {
  if (which != PRIO_PROCESS && which != PRIO_PGRP && which != PRIO_USER) return -EINVAL;
  if (who == 0)
    who = which == PRIO_PROCESS ? current_thread().id
          : which == PRIO_PGRP  ? process_id
                                : credentials().user.real;
  i64 result = -ESRCH;
  for (Thread& thread : all_threads()) {
    if (who != (which == PRIO_PROCESS ? thread.id
                : which == PRIO_PGRP  ? process_id
                                      : thread.credentials.user.real))
      continue;
    const i64 error = visit(thread);
    if (error != 0 || result == -ESRCH) result = error;
  }
  return result;
}

// The result is 20 less the lowest nice value, so that it is never negative.
i64 get_nice(int which, u32 who) {
  i64 highest = 0;
  const i64 error = for_each_meant(which, who, [&](const Thread& thread) {
    highest = std::max<i64>(highest, 20 - thread.priority.nice);
    return 0;
  });
  return error != 0 ? error : highest;
}

i64 set_nice(int which, u32 who, int nice) {
  return for_each_meant(which, who, [wanted = Priority::clamp(nice)](Thread& thread) {
    if (wanted < thread.priority.nice && !may_have(wanted)) return -EACCES;
    thread.priority.nice = wanted;
    return 0;
  });
}

}  // namespace

Outcome scheduling_syscall(const Syscall& call) {
  const int first = call.integer(0);
  switch (call.number) {
    case __NR_sched_yield:
      yield_core();
      return 0;
    case __NR_sched_getaffinity:
      return get_affinity(first, call.integer(1), call[2]);
    case __NR_sched_setaffinity:
      return set_affinity(first, static_cast<u32>(call[1]), call[2]);
    case __NR_getcpu:
      return offer(call[0], core_index()) != 0 ? -EFAULT : offer(call[1], 0);
    case __NR_sched_getscheduler:
      return with_valid_thread(first, [](const Thread& thread) {
        return thread.priority.policy | (thread.priority.resets_on_fork ? SCHED_RESET_ON_FORK : 0);
      });
    case __NR_sched_setscheduler:
      return call.integer(1) < 0 ? -EINVAL : set_policy(first, call.integer(1), call[2]);
    case __NR_sched_getparam:
      if (call[1] == 0) return -EINVAL;
      return with_valid_thread(first, [&](const Thread& /*thread*/) { return reply_with(call[1], 0); });
    case __NR_sched_setparam:
      return set_policy(first, same_policy, call[1]);
    case __NR_sched_getattr:
      return get_attributes(first, call[1], call.integer(2), call.integer(3));
    case __NR_sched_setattr:
      return set_attributes(first, call[1], call.integer(2));
    case __NR_sched_get_priority_min:
      return !is_policy(first) ? -EINVAL : is_real_time(first) ? 1 : 0;
    case __NR_sched_get_priority_max:
      return !is_policy(first) ? -EINVAL : is_real_time(first) ? highest_real_time_priority : 0;
    case __NR_sched_rr_get_interval:
      return with_valid_thread(first, [&](const Thread& thread) {
        return reply_with(call[1], as_timespec(time_slice_of(thread)));
      });
    case __NR_getpriority:
      return get_nice(first, call.integer(1));
    case __NR_setpriority:
      return set_nice(first, call.integer(1), call.integer(2));
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
