#include "unikernel/syscalls/syscalls.h"

#include <algorithm>
#include <utility>

#include "unikernel/process/crash.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signal_delivery.h"
#include "unikernel/shares/shares.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

struct Name {
  u64 number;
  const char* name;
};

constexpr auto names = std::to_array<Name>({
#include "syscall_names.inc"
});

// Libraries and runtimes try these and do well without them, so they are refused in silence. So is every call
// that is newer than the release that uname() names.
constexpr std::array optional_calls{__NR_rseq,
                                    __NR_membarrier,
                                    __NR_mbind,
                                    __NR_get_mempolicy,
                                    __NR_set_mempolicy,
                                    __NR_move_pages,
                                    __NR_pkey_alloc,
                                    __NR_io_uring_setup,
                                    __NR_io_setup,
                                    __NR_ioprio_get,
                                    __NR_ioprio_set,
                                    __NR_openat2,
                                    __NR_name_to_handle_at,
                                    __NR_execveat,
                                    __NR_pidfd_open,
                                    __NR_pidfd_send_signal,
                                    __NR_process_madvise,
                                    __NR_process_vm_readv,
                                    __NR_kcmp,
                                    __NR_perf_event_open,
                                    __NR_userfaultfd,
                                    __NR_seccomp,
                                    __NR_landlock_create_ruleset,
                                    __NR_memfd_secret};
constexpr u64 newest_call = 448;

constexpr std::array groups{
    io_syscall,      futex_syscall,         polling_syscall,  memory_syscall,     socket_syscall,
    signal_syscall,  name_syscall,          timer_syscall,    metadata_syscall,   descriptor_syscall,
    process_syscall, thread_syscall,        system_syscall,   splice_syscall,     attribute_syscall,
    syncing_syscall, memory_advice_syscall, identity_syscall, scheduling_syscall, process_option_syscall};

// The last place stands for all higher numbers.
constexpr size_t known_numbers = 1024;
std::array<u8, known_numbers> first_group_to_ask;
std::array<bool, known_numbers> was_reported;

[[gnu::noinline]] i64 refuse(u64 number) {
  const bool is_newer = number > newest_call && number < known_numbers;
  if (!is_newer && std::ranges::find(optional_calls, static_cast<i64>(number)) == optional_calls.end() &&
      !std::exchange(was_reported[std::min(number, known_numbers - 1)], true)) {
    const auto* known = std::ranges::find(names, number, &Name::number);
    report(Text("the unikernel has no system call ", known != names.end() ? known->name : "",
                known != names.end() ? " (" : "(", number, "); it returns ENOSYS"));
  }
  return -ENOSYS;
}

i64 dispatch(const Syscall& call) {
  u8& first = first_group_to_ask[std::min(call.number, known_numbers - 1)];
  for (size_t group = first; group < groups.size(); ++group) {
    first = group;
    if (const Outcome outcome = groups[group](call)) return *outcome;
  }
  return refuse(call.number);
}

}  // namespace

void handle_syscall(TrapFrame& frame) {
  const Syscall call{frame.rax, {frame.rdi, frame.rsi, frame.rdx, frame.r10, frame.r8, frame.r9}};
  if (const Outcome outcome = call.number < known_numbers ? clock_syscall(call) : farseal_syscall(call)) {
    frame.rax = *outcome;
    return;
  }
  const KernelLocked locked;
  stand_still_if_crashing();
  frame.rax = dispatch(call);
  tidy_shares();
  if (current_thread().needs_attention) deliver_signals(frame, call.number);
}

}  // namespace farseal::kernel
