#include "linux/stop.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "base/posix/log.h"
#include "base/posix/raw_syscall.h"
#include "farseal.h"
#include "linux/stats_file.h"

namespace farseal::linux_host {
namespace {

struct Notice {
  pid_t from;
  i64 to;  // a pidfd
  int signal;
};

constinit Notice notice{};

}  // namespace

void signal_at_stop(pid_t process, int signal) {
  notice = {getpid(), posix::raw_syscall(SYS_pidfd_open, process, 0), signal};
}

void stop_program(const Text& cause) {
  static std::atomic<bool> stopping{false};
  while (stopping.exchange(true)) pause();  // the first cause is the one to report

  posix::log(cause);
  StatsFile::write_all();
  if (notice.from == getpid())
    posix::raw_syscall(SYS_pidfd_send_signal, notice.to, notice.signal, nullptr, 0);
  _exit(FARSEAL_EXIT_STOPPED);
}

void stop_program(const char* action, i64 result) {
  const char* reason = strerrordesc_np(static_cast<int>(-result));
  stop_program(Text("cannot ", action, ": ", reason != nullptr ? reason : "unknown error"));
}

}  // namespace farseal::linux_host
