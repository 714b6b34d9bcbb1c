#include "linux/run/program.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>

#include "linux/run/filter.h"
#include "linux/run/tracee.h"
#include "posix/error.h"
#include "posix/log.h"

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

[[noreturn]] void execute(char** argv, int gate, std::vector<sock_filter> filter) {
  if (char go = 0; read(gate, &go, 1) != 1) _exit(1);
  if (!install(filter)) {
    const int error = errno;
    posix::log("cannot install a seccomp filter: ", std::strerror(error), advice_on_refusal());
    _exit(1);
  }
  execvp(argv[0], argv);
  const int error = errno;
  posix::log("cannot run ", argv[0], ": ", std::strerror(error));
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

Program::Program(char** argv, const Kernel& kernel, const std::vector<int>& inherited,
                 bool ignores_children) {
  for (const int number : inherited) {
    struct stat status {};
    if (!kernel.can_move && (fcntl(number, F_GETFL) & O_DIRECT) != 0 && fstat(number, &status) == 0 &&
        !S_ISFIFO(status.st_mode)) {
      posix::fail("descriptor ", number,
                  " is open with O_DIRECT, which is safe with far memory only from Linux 6.8");
    }
  }
  std::array<int, 2> ends{};
  posix::checked(pipe2(ends.data(), O_CLOEXEC), "create a pipe");
  const posix::Descriptor waited_on(ends[0]);
  gate_ = posix::Descriptor(ends[1]);
  pid_ = posix::checked(fork(), "start the program");
  if (pid_ == 0) {
    gate_ = {};
    if (ignores_children) signal(SIGCHLD, SIG_IGN);
    execute(argv, waited_on.get(), program_filter(kernel.can_move));
  }
  if (ptrace(PTRACE_SEIZE, pid_, 0, tracing_options) != 0) {
    const int error = errno;
    posix::fail("cannot trace the program: ", std::strerror(error), advice_on_refusal());
  }
}

void Program::start() {
  posix::checked(write(gate_.get(), "", 1), "start the program");
  gate_ = {};
}

}  // namespace farseal::run
