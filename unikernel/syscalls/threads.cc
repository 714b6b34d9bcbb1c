#include "unikernel/process/threads.h"

#include <asm/prctl.h>
#include <linux/prctl.h>
#include <sched.h>

#include "unikernel/machine/cores.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// The first version of clone3's structure.
struct CloneArguments {
  u64 flags, pidfd, child_id, parent_id, exit_signal, stack, stack_bytes, thread_pointer;
};

void start_clone(adios::Unithread& unithread) {
  TrapFrame& frame = static_cast<Thread&>(unithread).frame();
  return_to_program(frame);
  return_from_trap(frame);
}

i64 refuse_fork() {
  static constinit bool reported = false;
  if (!std::exchange(reported, true))
    report(
        Text("the unikernel runs one process, so fork fails with ENOSYS; `farseal run` takes programs that "
             "need it"));
  return -ENOSYS;
}

i64 clone_thread(const CloneArguments& arguments) {
  constexpr u64 required = CLONE_VM | CLONE_THREAD | CLONE_SIGHAND | CLONE_FILES;
  constexpr u64 understood = required | CLONE_FS | CLONE_SYSVSEM | CLONE_DETACHED | CLONE_SETTLS |
                             CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
  const auto has = [&](u64 flags) { return (arguments.flags & flags) == flags; };
  if (!has(required)) return refuse_fork();
  if ((arguments.flags & ~understood) != 0 || (has(CLONE_SETTLS) && arguments.thread_pointer >= program_end))
    return -EINVAL;

  Thread* child = create_thread();
  if (child == nullptr) return -EAGAIN;
  Thread& parent = current_thread();
  child->frame() = parent.frame();
  child->frame().rax = 0;
  if (arguments.stack != 0) child->frame().rsp = arguments.stack + arguments.stack_bytes;
  child->thread_pointer = has(CLONE_SETTLS) ? arguments.thread_pointer : parent.thread_pointer;
  child->clear_id_address = has(CLONE_CHILD_CLEARTID) ? arguments.child_id : 0;
  child->blocked = parent.blocked;
  child->credentials = parent.credentials;
  child->name = parent.name;
  child->core = parent.core;
  if (!parent.is_serving) child->allowed_cores = parent.allowed_cores;
  child->needs_attention = child->is_doomed = parent.is_doomed;
  // Linux too carries on if these addresses are bad.
  const u32 id = child->id;
  if (has(CLONE_PARENT_SETTID)) (void)write_program(arguments.parent_id, id);
  if (has(CLONE_CHILD_SETTID)) (void)write_program(arguments.child_id, id);
  start_thread(*child, start_clone);
  return id;
}

i64 clone3(u64 address, u64 bytes) {
  if (bytes < sizeof(CloneArguments)) return -EINVAL;
  const std::optional<CloneArguments> arguments = read_program<CloneArguments>(address);
  return arguments ? clone_thread(*arguments) : -EFAULT;
}

i64 arch_prctl(int operation, u64 address) {
  if (operation == ARCH_GET_FS) return reply_with(address, current_thread().thread_pointer);
  if (operation != ARCH_SET_FS) return -EINVAL;  // threads have no GS base of their own
  if (address >= program_end) return -EPERM;
  write_msr(Msr::fs_base, current_thread().thread_pointer = address);
  return 0;
}

i64 prctl(int operation, u64 address) {
  std::array<char, 16>& name = current_thread().name;
  if (operation == PR_GET_NAME) return reply_with(address, name);
  if (operation != PR_SET_NAME) return -EINVAL;
  name = {};
  for (size_t index = 0; index + 1 < name.size() && (index == 0 || name[index - 1] != '\0'); ++index) {
    if (!copy_from_program(&name[index], address + index, 1)) return -EFAULT;
  }
  return 0;
}

Thread* thread_named(int id) { return id == 0 ? &current_thread() : find_thread(id); }

i64 get_affinity(int id, u64 bytes, u64 address) {
  const Thread* thread = thread_named(id);
  if (thread == nullptr) return -ESRCH;
  if (bytes < sizeof(u64)) return -EINVAL;
  return write_program(address, u64{thread->allowed_cores}) ? static_cast<i64>(sizeof(u64)) : -EFAULT;
}

i64 set_affinity(int id, u64 bytes, u64 address) {
  u64 cores = 0;
  if (!copy_from_program(&cores, address, std::min(bytes, sizeof(cores)))) return -EFAULT;
  Thread* thread = thread_named(id);
  if (thread == nullptr) return -ESRCH;
  if ((cores & all_cores()) == 0) return -EINVAL;
  if (thread->is_serving) return (cores & thread->allowed_cores) != 0 ? 0 : -EBUSY;
  thread->allowed_cores = cores & all_cores();
  if (thread->state == Thread::State::awake) alert(*thread);
  return 0;
}

}  // namespace

Outcome thread_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_clone:
      return clone_thread({call[0] & ~u64{CSIGNAL}, 0, call[3], call[2], 0, call[1], 0, call[4]});
    case __NR_clone3:
      return clone3(call[0], call[1]);
    case __NR_fork:
    case __NR_vfork:
      return refuse_fork();
    case __NR_exit:
      exit_thread(call.integer(0));
    case __NR_set_tid_address:
      current_thread().clear_id_address = call[0];
      return current_thread().id;
    case __NR_gettid:
      return current_thread().id;
    case __NR_arch_prctl:
      return arch_prctl(call.integer(0), call[1]);
    case __NR_prctl:
      return prctl(call.integer(0), call[1]);
    case __NR_sched_yield:
      yield_core();
      return 0;
    case __NR_sched_getaffinity:
      return get_affinity(call.integer(0), static_cast<u32>(call[1]), call[2]);
    case __NR_sched_setaffinity:
      return set_affinity(call.integer(0), static_cast<u32>(call[1]), call[2]);
    case __NR_getcpu:
      return offer(call[0], core_index()) != 0 ? -EFAULT : offer(call[1], 0);
    // Every thread has the ordinary policy, and its one priority.
    case __NR_sched_getscheduler:
      return SCHED_OTHER;
    case __NR_sched_getparam:
      return reply_with(call[1], 0);
    case __NR_sched_setscheduler:
      return call.integer(1) == SCHED_OTHER ? 0 : -EPERM;
    case __NR_sched_get_priority_min:
    case __NR_sched_get_priority_max:
      return call.integer(0) == SCHED_OTHER ? 0 : -EINVAL;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
