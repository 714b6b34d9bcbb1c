#include "linux/run/sandbox.h"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <fstream>
#include <span>
#include <sstream>

#include "base/posix/error.h"
#include "linux/kernel_version.h"
#include "linux/run/call_names.h"
#include "linux/run/proc.h"

namespace farseal::run {
namespace {

struct NeededCall {
  long number;
  bool may_fail = false;  // so only a filter that kills for it is in the way
};

// Given -1 for every argument, none of them changes anything or fails as a filter would make it.
constexpr std::array<NeededCall, 16> needed_calls{{{SYS_ptrace},
                                                   {SYS_pidfd_getfd},
                                                   {SYS_seccomp},
                                                   {SYS_userfaultfd},
                                                   {SYS_pidfd_open},
                                                   {SYS_pidfd_send_signal},
                                                   {SYS_process_vm_readv},
                                                   {SYS_process_vm_writev},
                                                   {SYS_close_range},
                                                   {SYS_socketpair},
                                                   {SYS_mbind, true},
                                                   {SYS_get_mempolicy, true},
                                                   {SYS_sched_setaffinity, true},
                                                   {SYS_process_madvise, true},
                                                   {SYS_get_robust_list, true},
                                                   {SYS_openat2, true}}};

bool may_trace_anything() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective >> CAP_SYS_PTRACE & 1) != 0;
}

bool is_in_user_namespace() {
  std::istringstream first_map(proc_text(getpid(), "uid_map"));
  u64 inner = 0;
  u64 outer = 0;
  u64 count = 0;
  return first_map >> inner >> outer >> count && count != ~u32{0};
}

// Tries the calls in a child, which a filter may kill.
bool are_allowed(std::span<const NeededCall> calls) {
  const pid_t child = posix::checked(fork(), "start a process");
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    const auto is_refused = [](const NeededCall& call) {
      return syscall(call.number, -1L, -1L, -1L, -1L, -1L, -1L) < 0 && is_refusal(errno) && !call.may_fail;
    };
    _exit(std::ranges::any_of(calls, is_refused) ? 1 : 0);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

// Their names, each after a space.
std::string forbidden_calls() {
  if (prctl(PR_GET_SECCOMP) == 0 || are_allowed(needed_calls)) return {};
  std::string names;
  for (const NeededCall& call : needed_calls) {
    if (!are_allowed({&call, 1})) names += " " + name_of_call(call.number);
  }
  return names;
}

bool names(std::string_view message, int error) {
  return message.find(std::strerror(error)) != std::string_view::npos;
}

// For a manager that does not say which process it started. The variable alone proves nothing, since a
// service's descendants inherit it.
bool parent_gave_notify_socket() {
  const char* socket = std::getenv("NOTIFY_SOCKET");
  if (socket == nullptr) return false;
  std::ifstream parents("/proc/" + std::to_string(getppid()) + "/environ");
  if (!parents) return getppid() == 1;
  for (std::string entry; std::getline(parents, entry, '\0');) {
    if (entry == std::string("NOTIFY_SOCKET=") + socket) return false;
  }
  return true;
}

}  // namespace

bool is_service() {
  static const bool answer = [] {
    const auto is_own_id = [](const char* variable) {
      const char* value = std::getenv(variable);
      return value != nullptr && value == std::to_string(getpid());
    };
    return is_own_id("SYSTEMD_EXEC_PID") || is_own_id("LISTEN_PID") || is_own_id("WATCHDOG_PID") ||
           (std::getenv("SYSTEMD_EXEC_PID") == nullptr && parent_gave_notify_socket());
  }();
  return answer;
}

void require_permissions() {
  const bool in_unit = is_service();
  std::string needs;
  if (!may_trace_anything()) {
    needs += in_unit ? ". It needs CAP_SYS_PTRACE: add that to the unit's AmbientCapabilities=, and to any "
                       "CapabilityBoundingSet="
                     : ". It needs CAP_SYS_PTRACE: use sudo, or give the container --cap-add SYS_PTRACE";
  }
  if (is_in_user_namespace()) {
    needs += ". It needs its privilege outside any user namespace";
    needs += in_unit ? ": set PrivateUsers=no" : ", so it cannot run in a rootless container";
  }
  if (const std::string calls = forbidden_calls(); !calls.empty()) {
    needs += ". A seccomp filter is in force, and must allow";
    needs += in_unit ? " more: add SystemCallFilter=" + calls.substr(1)
                     : calls + " (in Docker, --security-opt seccomp=unconfined)";
  }
  if (!needs.empty())
    posix::fail("`farseal run` is not allowed here", needs, ". `farseal boot` needs no privilege");
}

const char* advice_on_refusal() {
  if (prctl(PR_GET_SECCOMP) != 0) {
    return is_service()
               ? ". A seccomp filter is in force: see the unit's SystemCallFilter="
               : ". A seccomp filter is in force (in Docker, --security-opt seccomp=unconfined lifts it)";
  }
  return ". `farseal run` needs Linux 5.11 or later with userfaultfd, and no debugger attached. `farseal "
         "boot` "
         "needs neither";
}

bool is_out_of_descriptors(std::string_view message) {
  return names(message, EMFILE) || names(message, ETOOMANYREFS);
}

std::string advice_on_error(std::string_view message) {
  if (is_out_of_descriptors(message)) {
    return std::string(". Raise ") + (is_service() ? "LimitNOFILE=" : "`ulimit -n`") +
           ": the supervisor needs five descriptors for each process";
  }
  if (!is_service()) return {};
  if (names(message, EAFNOSUPPORT))
    return ". RestrictAddressFamilies= must allow AF_UNIX, and AF_INET or AF_INET6 for a node on TCP";
  if (names(message, EAGAIN)) return ". TasksMax= and LimitNPROC= must leave room for Farseal's helpers";
  if (names(message, EROFS)) return ". The unit's ReadWritePaths= must allow it";
  if (message.find("tcp://") != std::string_view::npos)
    return ". If the node is up, see that PrivateNetwork= and IPAddressDeny= let the unit reach it";
  return {};
}

std::string advice_on_device(int error) {
  const std::string cause = std::string("/dev/userfaultfd cannot be opened (") + std::strerror(error) + "). ";
  if (linux_host::linux_is_older_than(6, 1))
    return cause + "It came with Linux 6.1; before that, the program must keep CAP_SYS_PTRACE";
  return cause +
         (is_service() ? "Let the unit's user open it, with BindPaths=/dev/userfaultfd and "
                         "DeviceAllow=/dev/userfaultfd if there is PrivateDevices="
                       : "Give the container that device (in Docker, --device /dev/userfaultfd)") +
         ", or let the program keep CAP_SYS_PTRACE";
}

}  // namespace farseal::run
