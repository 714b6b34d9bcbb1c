#include "unikernel/process/threads.h"

#include <asm/prctl.h>
#include <sched.h>

#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/views.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// As clone3() has them.
struct CloneArguments {
  u64 flags, pidfd, child_id, parent_id, exit_signal, stack, stack_bytes, thread_pointer;
  u64 chosen_ids = 0, chosen_id_count = 0, cgroup = 0;  // not in the first version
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
  constexpr u64 required = CLONE_VM | CLONE_THREAD | CLONE_SIGHAND | CLONE_FILES | CLONE_FS;
  constexpr u64 understood = required | CLONE_SYSVSEM | CLONE_DETACHED | CLONE_SETTLS | CLONE_PARENT_SETTID |
                             CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | CLONE_IO | CLONE_PTRACE |
                             CLONE_UNTRACED;
  const auto has = [&](u64 flags) { return (arguments.flags & flags) == flags; };
  if (has(CLONE_SIGHAND) && !has(CLONE_VM)) return -EINVAL;
  if (!has(CLONE_THREAD)) return refuse_fork();
  if (!has(required) || (arguments.flags & ~understood) != 0) return -EINVAL;
  if (has(CLONE_SETTLS) && arguments.thread_pointer >= program_end) return -EPERM;
  if (all_threads().size() >= soft_limit(RLIMIT_NPROC) && credentials().user.real != 0 &&
      !has_capability(CAP_SYS_RESOURCE))
    return -EAGAIN;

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
  child->priority = parent.priority;
  if (std::exchange(child->priority.resets_on_fork, false))
    child->priority.nice = std::max(parent.priority.nice, 0);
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
  CloneArguments arguments{};
  if (bytes < offsetof(CloneArguments, chosen_ids)) return -EINVAL;
  if (const i64 error = read_extensible(bytes_of(arguments), address, bytes)) return error;
  if ((arguments.stack == 0) != (arguments.stack_bytes == 0) ||
      (arguments.flags & (CLONE_DETACHED | CSIGNAL)) != 0 ||
      arguments.exit_signal > ((arguments.flags & CLONE_THREAD) != 0 ? 0 : last_signal) ||
      (arguments.chosen_ids | arguments.chosen_id_count) != 0)
    return -EINVAL;
  return clone_thread(arguments);
}

i64 arch_prctl(int operation, u64 address) {
  if (operation == ARCH_GET_FS) return reply_with(address, current_thread().thread_pointer);
  if (operation == ARCH_GET_GS) return reply_with(address, u64{0});
  if (operation != ARCH_SET_FS) return -EINVAL;  // threads have no GS base of their own
  if (address >= program_end) return -EPERM;
  write_msr(Msr::fs_base, current_thread().thread_pointer = address);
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
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
