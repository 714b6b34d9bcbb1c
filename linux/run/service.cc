#include "linux/run/service.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/posix/log.h"
#include "linux/descriptors.h"
#include "linux/run/sandbox.h"
#include "linux/stop.h"

namespace farseal::run {

bool should_become_program() {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return is_service() && getpid() != 1 && is_subreaper == 0;
}

bool fork_detached() {
  const pid_t middle = posix::checked(fork(), "start the supervisor");
  if (middle == 0) {
    if (posix::checked(fork(), "start the supervisor") != 0) _exit(0);
    return true;
  }
  while (waitpid(middle, nullptr, 0) < 0 && errno == EINTR) {
  }
  return false;
}

void keep_messages_from_client() {
  struct stat input {};
  struct stat errors {};
  if (fstat(STDIN_FILENO, &input) != 0 || fstat(STDERR_FILENO, &errors) != 0 || !S_ISSOCK(errors.st_mode) ||
      input.st_dev != errors.st_dev || input.st_ino != errors.st_ino)
    return;
  const posix::Descriptor log(
      posix::checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "create a socket"));
  const sockaddr_un address{AF_UNIX, "/dev/log"};
  // With no log to connect to, the messages are lost.
  [[maybe_unused]] const int connected =
      connect(log.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  dup2(log.get(), STDERR_FILENO);
}

Monitor::Monitor() {
  auto ends = linux_host::socket_pair(SOCK_STREAM);
  const pid_t monitor = posix::checked(fork(), "start a process");
  if (monitor == 0) {
    prctl(PR_SET_NAME, "farseal-monitor");
    dup2(ends[1].get(), STDIN_FILENO);
    close(STDOUT_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, 0);
    send(STDIN_FILENO, "", 1, MSG_NOSIGNAL);
    if (char none = 0; read(STDIN_FILENO, &none, 1) == 0)
      posix::log("the supervisor was killed, so the program was stopped");
    _exit(0);
  }
  ends[1] = {};
  link_ = std::move(ends[0]);
  char has_let_go = 0;  // of the program's sockets, which must close when the program closes them
  recv(link_.get(), &has_let_go, 1, 0);
  handle_ = linux_host::open_pidfd(monitor);
  linux_host::signal_at_stop(monitor, SIGKILL);  // the supervisor has then given the cause itself
}

Monitor::~Monitor() {
  syscall(SYS_pidfd_send_signal, handle_.get(), SIGKILL, nullptr, 0);
  siginfo_t ended{};
  waitid(P_PIDFD, handle_.get(), &ended, WEXITED);
}

}  // namespace farseal::run
