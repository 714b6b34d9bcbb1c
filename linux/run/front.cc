#include "linux/run/front.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/posix/error.h"
#include "base/posix/log.h"
#include "farseal.h"
#include "linux/descriptors.h"
#include "linux/run/program.h"
#include "linux/run/signal_relay.h"

namespace farseal::run {
namespace {

struct Report {
  enum class Kind : int { none, started, ended, ended_first, finished };
  Kind kind = Kind::none;
  int value = 0;
};

void send_report(int link, Report report) { send(link, &report, sizeof(report), MSG_NOSIGNAL); }

Report receive_report(int link) {
  Report report;
  while (recv(link, &report, sizeof(report), 0) < 0 && errno == EINTR) {
  }
  return report;
}

[[noreturn]] void end_like(int status) {
  if (!WIFSIGNALED(status)) _exit(WEXITSTATUS(status));
  prctl(PR_SET_DUMPABLE, 0);  // a limit of 0 would not keep our core from a core_pattern that is a pipe
  sigset_t only{};
  sigaddset(&only, WTERMSIG(status));
  signal(WTERMSIG(status), SIG_DFL);
  raise(WTERMSIG(status));
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  _exit(128 + WTERMSIG(status));
}

// Gives the supervisor's next report.
Report pass_signals_on(int link, pid_t supervisor, pid_t program) {
  SignalRelay relay(supervisor, program);
  send_report(link, {Report::Kind::started});
  for (;;) {
    const auto [signals, witness] = relay.descriptors();
    std::array<pollfd, 3> watched{{{link, POLLIN, 0}, {signals, POLLIN, 0}, {witness, POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    if (watched[0].revents != 0) return receive_report(link);
    relay.relay();
  }
}

[[noreturn]] void stand_in(int link, pid_t supervisor) {
  Report report = receive_report(link);
  if (report.kind == Report::Kind::started) report = pass_signals_on(link, supervisor, report.value);
  if (report.kind == Report::Kind::ended_first) {
    const Text name("farseal:", getpid());  // by which `farseal top` finds the job
    if (fork() != 0) end_like(report.value);
    prctl(PR_SET_NAME, name.c_str());
    setsid();
    if (receive_report(link).kind != Report::Kind::finished)
      posix::log("the supervisor has ended, so the processes that outlived the program were stopped");
    _exit(0);
  }
  int status = 0;
  while (waitpid(supervisor, &status, 0) < 0 && errno == EINTR) {
  }
  if (report.kind == Report::Kind::ended) end_like(report.value);
  if (WIFEXITED(status)) end_like(status);  // it has said why
  posix::log("the supervisor was killed (", strsignal(WTERMSIG(status)), "), so the program was stopped");
  _exit(FARSEAL_EXIT_STOPPED);
}

}  // namespace

Front Front::split_off(bool allows_orphans) {
  const std::vector<int> inherited = inherited_descriptors();
  auto ends = linux_host::socket_pair(SOCK_SEQPACKET);
  const pid_t front = getpid();
  const pid_t supervisor = posix::checked(fork(), "start the supervisor");
  if (supervisor == 0) {
    // Until introduce(), it may be waiting for a memory node and not watching us.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != front) _exit(1);
    return {front, std::move(ends[1]), allows_orphans};
  }
  ends[1] = {};
  let_go_of(inherited);
  stand_in(ends[0].get(), supervisor);
}

void Front::introduce(pid_t program) const {
  if (!exists_) return;
  send_report(descriptor(), {Report::Kind::started, program});
  if (receive_report(descriptor()).kind != Report::Kind::started) _exit(1);  // interrupted while we started
  prctl(PR_SET_PDEATHSIG, 0);
}

void Front::follow_job_control(bool is_stopped) {
  if (!exists_) return;
  if (std::exchange(is_stopped_, is_stopped) != is_stopped) kill(pid_, is_stopped ? SIGSTOP : SIGCONT);
}

void Front::report_end(int status, bool others_remain) {
  follow_job_control(false);
  has_program_ended_ = true;
  const bool goes_on = others_remain && allows_orphans_;
  send_report(descriptor(), {goes_on ? Report::Kind::ended_first : Report::Kind::ended, status});
  if (others_remain && !goes_on) _exit(0);
}

void Front::report_finish() const { send_report(descriptor(), {Report::Kind::finished}); }

void Front::check_alive() {
  if (char ignored = 0; recv(descriptor(), &ignored, 1, MSG_DONTWAIT) != 0) return;
  if (!has_program_ended_) posix::fail("the farseal command was killed, so the program was stopped");
  link_ = {};
}

}  // namespace farseal::run
