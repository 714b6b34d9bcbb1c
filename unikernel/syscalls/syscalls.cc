#include "unikernel/syscalls/syscalls.h"

#include <algorithm>
#include <utility>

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

// C libraries try these and do well without them, so they are refused in silence.
constexpr std::array<u64, 5> optional_calls{__NR_rseq, __NR_set_robust_list, __NR_mbind, __NR_get_mempolicy,
                                            __NR_statx};

// The busiest first.
constexpr std::array groups{farseal_syscall, thread_syscall, time_syscall,  memory_syscall,
                            file_syscall,    signal_syscall, system_syscall};

void report_unknown(u64 number) {
  static constinit std::array<bool, 1024> reported{};  // the last stands for all that are higher
  if (std::find(optional_calls.begin(), optional_calls.end(), number) != optional_calls.end() ||
      std::exchange(reported[std::min<u64>(number, reported.size() - 1)], true)) {
    return;
  }
  const auto* known =
      std::find_if(names.begin(), names.end(), [=](const Name& name) { return name.number == number; });
  report(Text("the unikernel has no system call ", known != names.end() ? known->name : "",
              known != names.end() ? " (" : "(", number, "); it returns ENOSYS"));
}

}  // namespace

void handle_syscall(TrapFrame& frame) {
  const Syscall call{frame.rax, {frame.rdi, frame.rsi, frame.rdx, frame.r10, frame.r8, frame.r9}};
  for (const auto group : groups) {
    if (const Outcome outcome = group(call)) {
      frame.rax = *outcome;
      return;
    }
  }
  report_unknown(call.number);
  frame.rax = -ENOSYS;
}

}  // namespace farseal::kernel
