#include "unikernel/process/threads.h"

#include <asm/prctl.h>
#include <linux/futex.h>
#include <linux/prctl.h>
#include <sched.h>

#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/process/futex.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// The first version of clone3's structure.
struct CloneArguments {
  u64 flags, pidfd, child_id, parent_id, exit_signal, stack, stack_bytes, thread_pointer;
};

i64 clone_thread(const CloneArguments& arguments) {
  constexpr u64 required = CLONE_VM | CLONE_THREAD | CLONE_SIGHAND | CLONE_FILES;
  constexpr u64 understood = required | CLONE_FS | CLONE_SYSVSEM | CLONE_DETACHED | CLONE_SETTLS |
                             CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
  const auto has = [&](u64 flags) { return (arguments.flags & flags) == flags; };
  if (!has(required)) {
    static constinit bool reported = false;
    if (!std::exchange(reported, true)) report(Text("the unikernel runs one process: fork returns ENOSYS"));
    return -ENOSYS;
  }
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
  child->blocked_signals = parent.blocked_signals;
  child->name = parent.name;
  // Linux too carries on if these addresses are bad.
  if (has(CLONE_PARENT_SETTID)) (void)write_program(arguments.parent_id, child->id);
  if (has(CLONE_CHILD_SETTID)) (void)write_program(arguments.child_id, child->id);
  start_thread(*child);
  return child->id;
}

i64 clone3(u64 address, u64 bytes) {
  if (bytes < sizeof(CloneArguments)) return -EINVAL;
  const std::optional<CloneArguments> arguments = read_program<CloneArguments>(address);
  return arguments ? clone_thread(*arguments) : -EFAULT;
}

// Nothing yields between the end of this read and the wait that follows it, so no wake-up is lost.
i64 expect_word(u64 address, u32 expected) {
  const std::optional<u32> word = read_program<u32>(address);
  return !word ? -EFAULT : *word == expected ? 0 : -EAGAIN;
}

Outcome futex(const Syscall& call) {
  const u64 address = call[0];
  const int operation = call.integer(1) & FUTEX_CMD_MASK;
  const auto value = static_cast<u32>(call[2]);
  const bool with_bits = operation == FUTEX_WAIT_BITSET || operation == FUTEX_WAKE_BITSET;
  const u32 bits = with_bits ? static_cast<u32>(call[5]) : any_futex_bits;
  if (address % sizeof(u32) != 0 || bits == 0) return -EINVAL;

  if (operation == FUTEX_WAKE || operation == FUTEX_WAKE_BITSET) return futex_wake(address, value, bits);
  if (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET) {
    const int clock = (call.integer(1) & FUTEX_CLOCK_REALTIME) != 0 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    u64 deadline = never;
    if (const i64 error = call[3] != 0 ? read_deadline(call[3], with_bits, clock, deadline) : 0) return error;
    if (const i64 error = expect_word(address, value)) return error;
    return futex_wait(address, bits, deadline) ? 0 : -ETIMEDOUT;
  }
  if (operation != FUTEX_REQUEUE && operation != FUTEX_CMP_REQUEUE) return std::nullopt;
  if (const i64 error = operation == FUTEX_CMP_REQUEUE ? expect_word(address, static_cast<u32>(call[5])) : 0)
    return error;
  const u32 woken = futex_wake(address, value, bits);
  return woken + futex_requeue(address, call[4], static_cast<u32>(call[3]));
}

i64 arch_prctl(int operation, u64 address) {
  if (operation == ARCH_GET_FS) return reply_with(address, current_thread().thread_pointer);
  if (operation != ARCH_SET_FS) return -EINVAL;  // GS is the kernel's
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

i64 get_affinity(u64 bytes, u64 mask) {
  if (bytes < sizeof(u64)) return -EINVAL;
  return write_program(mask, u64{1}) ? static_cast<i64>(sizeof(u64)) : -EFAULT;
}

i64 set_affinity(u64 mask) {
  const std::optional<u8> first_cpus = read_program<u8>(mask);
  return !first_cpus ? -EFAULT : (*first_cpus & 1) != 0 ? 0 : -EINVAL;
}

}  // namespace

Outcome thread_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_futex:
      return futex(call);
    case __NR_clone:
      return clone_thread({call[0] & ~u64{CSIGNAL}, 0, call[3], call[2], 0, call[1], 0, call[4]});
    case __NR_clone3:
      return clone3(call[0], call[1]);
    case __NR_fork:
    case __NR_vfork:
      return clone_thread({});
    case __NR_exit:
      exit_thread(call.integer(0));
    case __NR_exit_group:
      exit_guest(call.integer(0));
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
      scheduler().yield();
      return 0;
    case __NR_sched_getaffinity:
      return get_affinity(call[1], call[2]);
    case __NR_sched_setaffinity:
      return set_affinity(call[2]);
    case __NR_getcpu:
      return (call[0] == 0 || write_program(call[0], 0)) && (call[1] == 0 || write_program(call[1], 0))
                 ? 0
                 : -EFAULT;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
