#include "linux/run/signal_relay.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "linux/descriptors.h"
#include "linux/run/proc.h"

namespace farseal::run {
namespace {

// A service manager signals a job's processes one after another, and the witness may come after the front.
constexpr int wait_for_witness_ms = 10;
constexpr int most_rounds = 64;  // so that a flood of signals is passed on too
constexpr int first_queued_signal = 32;

// Otherwise `pkill -f`, aimed at the front, would find the witness as well.
void take_name(const char* name) {
  constexpr size_t arguments_field = 45;
  prctl(PR_SET_NAME, name);
  const std::vector<std::string> fields = stat_fields(getpid());
  const u64 start = std::stoull(fields.at(arguments_field));
  const u64 bytes = std::stoull(fields.at(arguments_field + 1)) - start;
  std::strncpy(reinterpret_cast<char*>(start), name, bytes - 1);
}

// Reports each signal, and answers each question with an empty record once it has reported all.
[[noreturn]] void be_witness(int signals, int link) {
  for (std::array<pollfd, 2> watched{{{signals, POLLIN, 0}, {link, POLLIN, 0}}};;) {
    poll(watched.data(), watched.size(), -1);
    char question = 0;
    const ssize_t asked = recv(link, &question, 1, MSG_DONTWAIT);
    if (asked == 0) _exit(0);
    for (signalfd_siginfo received{}; read(signals, &received, sizeof(received)) > 0;)
      send(link, &received, sizeof(received), MSG_NOSIGNAL);
    if (const signalfd_siginfo none{}; asked > 0) send(link, &none, sizeof(none), MSG_NOSIGNAL);
  }
}

// The kernel holds its list of tasks while it signals a group, and setpgid() waits for that list before it
// finds that no process has this id.
void wait_for_group_signals() { setpgid(INT_MAX, INT_MAX); }

bool is_readable(int descriptor, int most_ms) {
  pollfd watched{descriptor, POLLIN, 0};
  return poll(&watched, 1, most_ms) > 0;
}

}  // namespace

SignalRelay::SignalRelay(pid_t supervisor, pid_t program)
    : supervisor_(supervisor), program_(program), program_handle_(linux_host::open_pidfd(program)) {
  if (program_handle_.get() < 0 && errno != ESRCH) posix::checked(-1, "open a pidfd");
  sigset_t all{};
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  signals_ = posix::Descriptor(posix::checked(signalfd(-1, &all, SFD_NONBLOCK), "watch signals"));
  auto ends = linux_host::socket_pair(SOCK_SEQPACKET);
  witness_ = posix::checked(fork(), "start a process");
  if (witness_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int other = 0; other < std::max(ends[0].get(), ends[1].get()); ++other) {
      if (other != signals_.get() && other != ends[1].get()) close(other);
    }
    take_name("signal-witness");
    be_witness(signals_.get(), ends[1].get());
  }
  witness_link_ = std::move(ends[0]);
}

SignalRelay::~SignalRelay() {
  kill(witness_, SIGKILL);
  waitpid(witness_, nullptr, 0);
}

// If the witness has been killed, every signal is passed on.
void SignalRelay::ask_witness(Signals& witnessed) {
  send(witness_link_.get(), "?", 1, MSG_NOSIGNAL);
  while (witness_link_.get() >= 0) {
    if (!is_readable(witness_link_.get(), wait_for_witness_ms)) {
      siginfo_t stopped{};  // with its group, of which only the program and the front were continued
      waitid(P_PID, witness_, &stopped, WSTOPPED | WNOHANG);
      if (stopped.si_pid != 0) kill(witness_, SIGCONT);
      continue;
    }
    signalfd_siginfo received{};
    if (recv(witness_link_.get(), &received, sizeof(received), 0) <= 0) witness_link_ = {};
    if (received.ssi_signo == 0) return;
    witnessed.push_back(received);
  }
}

// Afterwards a signal to the group is in both lists or in neither.
void SignalRelay::collect(Signals& ours, Signals& witnessed) {
  for (int round = 0; round < most_rounds; ++round) {
    wait_for_group_signals();
    const size_t before = ours.size();
    for (signalfd_siginfo received{}; read(signals_.get(), &received, sizeof(received)) > 0;) {
      ours.push_back(received);
      if (ours.size() - before == most_rounds) break;
    }
    if (round > 0 && ours.size() == before) return;
    wait_for_group_signals();
    ask_witness(witnessed);
  }
}

bool SignalRelay::is_for_program(const signalfd_siginfo& received) const {
  const auto sender = static_cast<pid_t>(received.ssi_pid);
  return sender != supervisor_ && sender != program_ && sender != witness_;
}

void SignalRelay::relay() {
  Signals ours;
  Signals witnessed;
  collect(ours, witnessed);
  if (witnessed.empty() && is_readable(witness_link_.get(), wait_for_witness_ms)) collect(ours, witnessed);
  // Had the program led the group in our place, it could not have left it.
  if (getpgrp() == getpid() && getpgid(program_) != getpid()) witnessed.clear();
  for (const signalfd_siginfo& received : ours) {
    const auto twin = std::ranges::find_if(witnessed, [&](const signalfd_siginfo& other) {
      return other.ssi_signo == received.ssi_signo && other.ssi_pid == received.ssi_pid &&
             other.ssi_code == received.ssi_code;
    });
    if (twin == witnessed.end()) {
      if (is_for_program(received)) pass_on(received);
    } else if (received.ssi_signo >= first_queued_signal) {  // the others may have merged in the witness
      witnessed.erase(twin);
    }
  }
}

void SignalRelay::pass_on(const signalfd_siginfo& received) const {
  siginfo_t queued{};
  queued.si_signo = static_cast<int>(received.ssi_signo);
  queued.si_code = SI_QUEUE;
  queued.si_pid = static_cast<pid_t>(received.ssi_pid);
  queued.si_uid = received.ssi_uid;
  queued.si_ptr = reinterpret_cast<void*>(received.ssi_ptr);
  syscall(SYS_pidfd_send_signal, program_handle_.get(), received.ssi_signo,
          received.ssi_code == SI_QUEUE ? &queued : nullptr, 0);
}

}  // namespace farseal::run
