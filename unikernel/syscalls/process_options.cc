// prctl().
#include <linux/prctl.h>

#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// There are no core dumps, other processes or huge pages, so every setting of these holds as it is.
int is_dumpable = 1;
int parent_death_signal;
int is_subreaper;
int forbids_huge_pages;
// Timers are never put off, so any slack is kept to.
constexpr u64 usual_timer_slack_ns = 50'000;
u64 timer_slack_ns = usual_timer_slack_ns;

i64 set_name(u64 address) {
  std::array<char, 16> name{};
  for (size_t index = 0; index + 1 < name.size() && (index == 0 || name[index - 1] != '\0'); ++index) {
    if (!copy_from_program(&name[index], address + index, 1)) return -EFAULT;
  }
  current_thread().name = name;
  return 0;
}

template <typename Setting>
i64 set_up_to(u64 highest, u64 value, Setting& setting) {
  if (value > highest) return -EINVAL;
  setting = static_cast<Setting>(value);
  return 0;
}

}  // namespace

Outcome process_option_syscall(const Syscall& call) {
  if (call.number != __NR_prctl) return std::nullopt;
  const u64 value = call[1];
  const bool has_more = (call[2] | call[3] | call[4]) != 0;
  switch (call.integer(0)) {
    case PR_GET_NAME:
      return reply_with(value, current_thread().name);
    case PR_SET_NAME:
      return set_name(value);
    case PR_GET_DUMPABLE:
      return is_dumpable;
    case PR_SET_DUMPABLE:
      return set_up_to(1, value, is_dumpable);
    case PR_GET_PDEATHSIG:
      return reply_with(value, parent_death_signal);
    case PR_SET_PDEATHSIG:
      return set_up_to(last_signal, value, parent_death_signal);
    case PR_GET_CHILD_SUBREAPER:
      return reply_with(value, is_subreaper);
    case PR_SET_CHILD_SUBREAPER:
      return set_up_to(1, value != 0 ? 1 : 0, is_subreaper);
    case PR_GET_THP_DISABLE:
      return value != 0 || has_more ? -EINVAL : forbids_huge_pages;
    case PR_SET_THP_DISABLE:
      return has_more ? -EINVAL : set_up_to(1, value != 0 ? 1 : 0, forbids_huge_pages);
    case PR_GET_TIMERSLACK:
      return timer_slack_ns;
    case PR_SET_TIMERSLACK:
      return set_up_to(never, static_cast<i64>(value) > 0 ? value : usual_timer_slack_ns, timer_slack_ns);
    case PR_GET_KEEPCAPS:
      return credentials().keeps_capabilities ? 1 : 0;
    case PR_SET_KEEPCAPS:
      return set_up_to(1, value, credentials_to_change().keeps_capabilities);
    case PR_GET_NO_NEW_PRIVS:
      return value != 0 || has_more ? -EINVAL : credentials().gains_no_privileges ? 1 : 0;
    case PR_SET_NO_NEW_PRIVS:
      return value == 0 || has_more ? -EINVAL
                                    : set_up_to(1, value, credentials_to_change().gains_no_privileges);
    case PR_GET_SECCOMP:
      return 0;
    case PR_CAPBSET_READ:
      return value <= last_capability ? 1 : -EINVAL;
    case PR_GET_TID_ADDRESS:
      return reply_with(value, current_thread().clear_id_address);
    default:
      return -EINVAL;
  }
}

}  // namespace farseal::kernel
