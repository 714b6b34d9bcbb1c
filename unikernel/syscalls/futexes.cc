#include <linux/futex.h>

#include "unikernel/memory/address_space.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/process/futex.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/process/waiting.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

bool is_private(const Syscall& call) { return (call.integer(1) & FUTEX_PRIVATE_FLAG) != 0; }
bool can_be_named(const Syscall& call, size_t index) {
  return call[index] < program_end && (is_private(call) || regions().find(call[index]) != nullptr);
}
u64 key_for(const Syscall& call, size_t index) {
  return is_private(call) ? call[index] : shared_futex_key(call[index]);
}

// The kernel lock is held from the end of this read to the wait that follows it, so no wake-up is lost.
i64 expect_word(u64 address, u32 expected) {
  const auto* word = reinterpret_cast<const std::atomic<u32>*>(reach(address, false));
  return word == nullptr ? -EFAULT : *word == expected ? 0 : -EAGAIN;
}

i64 wait(const Syscall& call, u32 bits, bool absolute) {
  const int clock = (call.integer(1) & FUTEX_CLOCK_REALTIME) != 0 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
  u64 deadline = never;
  if (const i64 error = read_deadline(call[3], deadline, absolute, clock)) return error;
  if (const i64 error = expect_word(call[0], call.integer(2))) return error;
  const i64 result = futex_wait(key_for(call, 0), bits, deadline);
  return deadline == never ? restartable(result) : result;
}

i64 requeue(const Syscall& call, bool compares) {
  if (call.integer(2) < 0 || call.integer(3) < 0 || call[4] % sizeof(u32) != 0) return -EINVAL;
  if (!can_be_named(call, 4)) return -EFAULT;
  if (const i64 error = compares ? expect_word(call[0], call.integer(5)) : 0) return error;
  const u32 woken = futex_wake(key_for(call, 0), call.integer(2), any_futex_bits);
  return woken + futex_requeue(key_for(call, 0), key_for(call, 4), call.integer(3));
}

// Even a limit of 0 wakes one.
u32 wake(u64 key, int limit, u32 bits = any_futex_bits) { return futex_wake(key, std::max(limit, 1), bits); }

i64 change_and_wake(const Syscall& call) {
  const auto encoded = static_cast<u32>(call[5]);
  const u32 change = encoded >> 28 & 7;
  const u32 comparison = encoded >> 24 & 15;
  const int bound = static_cast<int>(encoded << 20) >> 20;
  u32 operand = static_cast<int>(encoded << 8) >> 20;
  if ((encoded >> 28 & FUTEX_OP_OPARG_SHIFT) != 0) operand = u32{1} << operand % 32;
  if (change > FUTEX_OP_XOR || comparison > FUTEX_OP_CMP_GE) return -ENOSYS;
  if (call[4] % sizeof(u32) != 0) return -EINVAL;

  auto* word = reinterpret_cast<std::atomic<u32>*>(reach(call[4], true));
  if (word == nullptr) return -EFAULT;
  u32 old = *word;
  while (!word->compare_exchange_weak(
      old, std::array{operand, old + operand, old | operand, old & ~operand, old ^ operand}[change])) {
  }
  const auto was = static_cast<int>(old);
  const bool holds = std::array{was == bound, was != bound,  (was < bound),
                                was <= bound, (was > bound), was >= bound}[comparison];
  const u32 woken = wake(key_for(call, 0), call.integer(2));
  return woken + (holds ? wake(key_for(call, 4), call.integer(3)) : 0);
}

i64 futex(const Syscall& call) {
  const auto bits = static_cast<u32>(call[5]);
  const int operation = call.integer(1) & FUTEX_CMD_MASK;
  if ((call.integer(1) & FUTEX_CLOCK_REALTIME) != 0 && operation != FUTEX_WAIT_BITSET) return -ENOSYS;
  if (call[0] % sizeof(u32) != 0) return -EINVAL;
  if (!can_be_named(call, 0)) return -EFAULT;
  switch (operation) {
    case FUTEX_WAIT:
      return wait(call, any_futex_bits, false);
    case FUTEX_WAIT_BITSET:
      return bits != 0 ? wait(call, bits, true) : -EINVAL;
    case FUTEX_WAKE:
      return wake(key_for(call, 0), call.integer(2));
    case FUTEX_WAKE_BITSET:
      return bits != 0 ? i64{wake(key_for(call, 0), call.integer(2), bits)} : -EINVAL;
    case FUTEX_REQUEUE:
      return requeue(call, false);
    case FUTEX_CMP_REQUEUE:
      return requeue(call, true);
    case FUTEX_WAKE_OP:
      return change_and_wake(call);
    default:  // priority inheritance, for which C libraries probe
      return -ENOSYS;
  }
}

}  // namespace

Outcome futex_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_futex:
      return futex(call);
    case __NR_set_robust_list:
      if (call[1] != sizeof(robust_list_head)) return -EINVAL;
      current_thread().robust_list = call[0];
      return 0;
    case __NR_get_robust_list: {
      const Thread* thread = call.integer(0) == 0 ? &current_thread() : find_thread(call.integer(0));
      if (thread == nullptr) return -ESRCH;
      const u64 head = thread->robust_list;
      return write_program(call[2], sizeof(robust_list_head)) ? reply_with(call[1], head) : -EFAULT;
    }
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
