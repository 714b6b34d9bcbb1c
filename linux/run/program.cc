#include "linux/run/program.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/posix/error.h"
#include "base/posix/log.h"
#include "linux/descriptors.h"
#include "linux/run/filter.h"
#include "linux/run/sandbox.h"
#include "linux/run/service.h"
#include "linux/run/tracee.h"

namespace farseal::run {
namespace {

// Without CAP_SYS_ADMIN a filter needs no_new_privs, under which set-user-ID bits are ignored.
bool install(std::vector<sock_filter>& code) {
  const sock_fprog filter{static_cast<u16>(code.size()), code.data()};
  const auto attempt = [&] {
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter) == 0;
  };
  return attempt() || (errno == EACCES && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && attempt());
}

// For a command that is a container's init, and so stays in front of the program.
void take_place_of(pid_t command) {
  for (const char* variable : {"LISTEN_PID", "WATCHDOG_PID"}) {
    if (const char* value = std::getenv(variable); value != nullptr && value == std::to_string(command))
      setenv(variable, std::to_string(getpid()).c_str(), 1);
  }
}

[[noreturn]] void execute(char** argv, int gate, const Kernel& kernel) {
  if (kernel.forbids_huge_pages()) prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  std::vector<sock_filter> filter = program_filter(kernel.forbids_huge_pages());
  if (char go = 0; read(gate, &go, 1) != 1) _exit(1);
  if (!install(filter)) {
    const int error = errno;
    posix::log("cannot install a seccomp filter: ", std::strerror(error), advice_on_refusal());
    _exit(1);
  }
  execvp(argv[0], argv);
  const int error = errno;
  posix::log("cannot run ", argv[0], ": ", std::strerror(error),
             error == EACCES && is_service() ? ". If the unit has NoExecPaths=, add it to ExecPaths=" : "");
  _exit(error == ENOENT ? 127 : 126);
}

}  // namespace

std::vector<int> inherited_descriptors() {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    numbers.push_back(std::stoi(entry.path().filename()));
  std::erase_if(numbers, [](int number) { return fcntl(number, F_GETFD) != 0; });
  return numbers;
}

void let_go_of(const std::vector<int>& inherited) {
  const posix::Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int number : inherited) {
    if (number < STDERR_FILENO) dup2(nothing.get(), number);
    if (number > STDERR_FILENO) close(number);
  }
}

Caller Caller::recall() {
  Caller caller;
  caller.ignores_children_ = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
  const char* number = std::getenv(caller_variable);
  if (number == nullptr) return caller;
  const posix::Descriptor file(static_cast<int>(std::strtol(number, nullptr, 10)));
  CallerRecord record;
  const off_t size = lseek(file.get(), 0, SEEK_END);
  if (pread(file.get(), &record, sizeof(record), 0) != sizeof(record) ||
      record.format != CallerRecord::current_format)
    posix::fail(caller_variable, " is for this release's `farseal` command to set");
  caller.record_ = record;
  caller.environment_.resize(size - sizeof(record) + 1);
  posix::checked(pread(file.get(), caller.environment_.data(), size - sizeof(record), sizeof(record)),
                 "read the caller's environment");
  return caller;
}

void Caller::restore() {
  if (ignores_children_) signal(SIGCHLD, SIG_IGN);
  if (!record_) return;
  for (int number = 1; number <= signal_count; ++number) {
    const KernelSignalAction action{(record_->ignored_signals >> (number - 1) & 1) != 0 ? SIG_IGN : SIG_DFL};
    syscall(SYS_rt_sigaction, number, &action, nullptr, sizeof(u64));
  }
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &record_->blocked_signals, nullptr, sizeof(u64));
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if ((record_->closed_streams >> stream & 1) != 0) fcntl(stream, F_SETFD, FD_CLOEXEC);
  }
  for (size_t at = 0; at + 1 < environment_.size(); at += std::strlen(&environment_[at]) + 1)
    entries_.push_back(&environment_[at]);
  entries_.push_back(nullptr);
  environ = entries_.data();
}

Program Program::as_child(char** argv, const Kernel& kernel, Caller caller, pid_t command) {
  auto ends = linux_host::socket_pair(SOCK_STREAM);
  const pid_t child = posix::checked(fork(), "start the program");
  if (child != 0) return {child, std::move(ends[1])};
  ends[1] = {};
  caller.restore();
  take_place_of(command);
  execute(argv, ends[0].get(), kernel);
}

Program Program::in_place(char** argv, const Kernel& kernel, Caller caller) {
  auto ends = linux_host::socket_pair(SOCK_STREAM);
  const pid_t command = getpid();
  if (!fork_detached()) {
    ends[1] = {};
    caller.restore();
    execute(argv, ends[0].get(), kernel);
  }
  ends[0] = {};
  // It may wait long for a memory node, without watching the command.
  const int gate = ends[1].get();
  posix::checked(
      fcntl(gate, F_SETOWN, getpid()) | fcntl(gate, F_SETSIG, SIGKILL) | fcntl(gate, F_SETFL, O_ASYNC),
      "watch the command");
  if (char none = 0; recv(gate, &none, 1, MSG_DONTWAIT) == 0) _exit(1);
  return {command, std::move(ends[1])};
}

void Program::start() {
  fcntl(gate_.get(), F_SETFL, 0);
  if (ptrace(PTRACE_SEIZE, pid_, 0, tracing_options) != 0) {
    const int error = errno;
    posix::fail("cannot trace the program: ", std::strerror(error), advice_on_refusal());
  }
  send(gate_.get(), "", 1, MSG_NOSIGNAL);  // if it has been killed, its end is reported like any other
  gate_ = {};
}

}  // namespace farseal::run
