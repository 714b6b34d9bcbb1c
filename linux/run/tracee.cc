#include "linux/run/tracee.h"

#include <sched.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "base/posix/log.h"
#include "linux/run/call_names.h"
#include "linux/run/proc.h"

namespace farseal::run {
namespace {

constexpr u64 turns_before_sleeping = 64;
constexpr int longest_sleep_ms = 10;

// A leader's end is not reported while its other threads wait for us.
bool is_zombie(pid_t tid) {
  const char state = run_state(tid);
  return state == 'Z' || state == 'X';
}

bool is_pending(const std::string& status, int signal) {
  const auto mask = [&](const char* label) {
    return std::strtoull(proc_field(status, label).c_str(), nullptr, 16);
  };
  return ((mask("SigPnd:") | mask("ShdPnd:")) >> (signal - 1) & 1) != 0;
}

}  // namespace

std::string forbidden_call_message(u64 number) {
  return "a seccomp filter forbids " + name_of_call(number) + ", which Farseal must call in that process";
}

unsigned long long& argument_of(Registers& registers, size_t index) {
  constexpr std::array in_order{&Registers::rdi, &Registers::rsi, &Registers::rdx,
                                &Registers::r10, &Registers::r8,  &Registers::r9};
  return registers.*in_order[index];
}

void Tracee::request(__ptrace_request kind, u64 address, u64 data) const {
  if (syscall(SYS_ptrace, kind, tid, address, data) == 0) return;
  if (errno == ESRCH) throw Gone{};
  posix::checked(-1, "trace thread ", tid);
}

bool Tracee::is_doomed() const {
  const std::string text = proc_text(tid, "status");
  return proc_field(text, "VmSize:").empty() || is_pending(text, SIGKILL);
}

std::optional<u64> Tracee::fatal_call() const {
  siginfo_t stop{};
  u64 status = 0;
  Registers last{};
  const bool was_killed = ptrace(PTRACE_GETSIGINFO, tid, 0, &stop) == 0 &&
                          stop.si_code >> 8 == PTRACE_EVENT_EXIT &&
                          ptrace(PTRACE_GETEVENTMSG, tid, 0, &status) == 0 && WTERMSIG(status) == SIGSYS &&
                          ptrace(PTRACE_GETREGS, tid, 0, &last) == 0;
  return was_killed ? std::optional<u64>(last.orig_rax) : std::nullopt;
}

Registers Tracee::registers() const {
  Registers registers{};
  request(PTRACE_GETREGS, 0, reinterpret_cast<u64>(&registers));
  return registers;
}

void Tracee::set_registers(const Registers& registers) const {
  request(PTRACE_SETREGS, 0, reinterpret_cast<u64>(&registers));
}

u64 Tracee::event_message() const {
  u64 message = 0;
  request(PTRACE_GETEVENTMSG, 0, reinterpret_cast<u64>(&message));
  // A thread that is killed goes on to stop at its exit, where the message is its status and no thread's id.
  siginfo_t stop{};
  request(PTRACE_GETSIGINFO, 0, reinterpret_cast<u64>(&stop));
  if (stop.si_code >> 8 == PTRACE_EVENT_EXIT) throw Gone{};
  return message;
}

Waiter::Waiter(std::function<void()> before_return) : before_return_(std::move(before_return)) {
  sigset_t child{};
  sigaddset(&child, SIGCHLD);
  signals_ =
      posix::Descriptor(posix::checked(signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK), "watch threads"));
}

void Waiter::forget_signal() const {
  signalfd_siginfo ignored{};
  [[maybe_unused]] const ssize_t got = read(descriptor(), &ignored, sizeof(ignored));
}

std::optional<Stop> Waiter::next(pid_t preferred) {
  if (to_reap_ != 0) waitpid(std::exchange(to_reap_, 0), nullptr, __WALL | WNOHANG);
  if (!put_back_.empty()) {
    const Stop stop = put_back_.front();
    put_back_.pop_front();
    before_return_();
    return stop;
  }
  // A stop takes one call to collect, and an end three. Ends are looked for in their turn, and before a
  // sleep.
  std::optional<Stop> stop = preferred != 0 ? take(P_PID, preferred) : take_stop();
  if (!stop) {
    forget_signal();
    stop = take(P_ALL, 0);
  }
  if (stop) before_return_();
  return stop;
}

std::optional<Stop> Waiter::take_stop() {
  siginfo_t found{};
  if (waitid(P_ALL, 0, &found, WSTOPPED | WNOHANG | __WALL) != 0 || found.si_pid == 0) return std::nullopt;
  return Stop{found.si_pid, W_STOPCODE(found.si_status)};
}

std::optional<Stop> Waiter::take(idtype_t kind, pid_t tid) {
  for (siginfo_t found{};
       waitid(kind, tid, &found, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 && found.si_pid != 0;
       found = {}) {
    if (found.si_code == CLD_EXITED) return Stop{to_reap_ = found.si_pid, W_EXITCODE(found.si_status, 0)};
    if (found.si_code != CLD_TRAPPED && found.si_code != CLD_STOPPED)
      return Stop{to_reap_ = found.si_pid, found.si_status | (found.si_code == CLD_DUMPED ? WCOREFLAG : 0)};
    if (Stop stop{found.si_pid, 0}; waitpid(stop.tid, &stop.status, __WALL | WNOHANG) > 0) return stop;
  }
  return std::nullopt;
}

Stop Waiter::await(pid_t tid, const Meanwhile& meanwhile) {
  for (u64 turns = 0;; ++turns) {
    const bool may_sleep = turns >= turns_before_sleeping;
    if (may_sleep) forget_signal();
    const bool is_dead = may_sleep && turns % turns_before_sleeping == 2 && is_zombie(tid);
    Stop stop{tid, 0};
    const pid_t found = waitpid(tid, &stop.status, __WALL | WNOHANG);
    if (found != 0 || is_dead) before_return_();
    if (found > 0) {
      if (!stop.has_ended() && stop.event() != PTRACE_EVENT_EXIT && stop.event() != PTRACE_EVENT_EXEC)
        return stop;
      put_back_.push_back(stop);
    }
    if (found != 0 || is_dead) throw Gone{};
    meanwhile(may_sleep ? longest_sleep_ms : 0);
    if (!may_sleep) sched_yield();
  }
}

Borrowed::Borrowed(Tracee tracee, Waiter& waiter, Waiter::Meanwhile meanwhile)
    : tracee_(tracee), waiter_(waiter), meanwhile_(std::move(meanwhile)), saved_(tracee.registers()) {
  const u64 all = ~u64{0};
  tracee_.request(PTRACE_GETSIGMASK, sizeof(u64), reinterpret_cast<u64>(&saved_mask_));
  tracee_.request(PTRACE_SETSIGMASK, sizeof(u64), reinterpret_cast<u64>(&all));
}

void Borrowed::suspend_filters() {
  constexpr long suspending = tracing_options | PTRACE_O_SUSPEND_SECCOMP;
  if (ptrace(PTRACE_SETOPTIONS, tracee_.tid, 0, suspending) == 0) options_ = suspending;
}

Stop Borrowed::await_in_call(u64 number) {
  try {
    return waiter_.await(tracee_.tid, meanwhile_);
  } catch (const Gone&) {
    if (tracee_.fatal_call())
      posix::log("process ", tracee_.tid, " was killed: ", forbidden_call_message(number));
    throw;
  }
}

i64 Borrowed::call(u64 site, u64 number, const Arguments& arguments) {
  Registers registers = saved_;
  registers.rip = site;
  registers.rax = number;
  registers.orig_rax = ~u64{0};
  for (size_t index = 0; index < arguments.size(); ++index) argument_of(registers, index) = arguments[index];
  tracee_.set_registers(registers);
  for (int edges = 0, signal = 0; edges < 2;) {  // the call's entry, and its exit
    tracee_.resume_until_call(std::exchange(signal, 0));
    const Stop stop = await_in_call(number);
    if (stop.is_birth()) newborn_ = static_cast<pid_t>(tracee_.event_message());
    if (stop.is_at_call()) ++edges;
    if (stop.is_at_call() || stop.event() != 0) continue;
    if (stop.signal() != SIGSTOP) posix::fail("a system call raised SIG", sigabbrev_np(stop.signal()));
    signal = SIGSTOP;
    was_told_to_stop_ = true;
  }
  // A call that a filter traps or kills for returns its own number, with the signal still to come.
  const u64 result = tracee_.registers().rax;
  if (result == number && is_pending(proc_text(tracee_.tid, "status"), SIGSYS))
    posix::fail(forbidden_call_message(number));
  return static_cast<i64>(result);
}

Tracee Borrowed::clone(u64 site, i64& own_name) {
  constexpr i64 interrupted = -513;  // ERESTARTNOINTR
  do {
    own_name = call(site, SYS_clone, {CLONE_VM | CLONE_FILES});
  } while (own_name == interrupted);
  if (is_refusal(-own_name)) posix::fail(forbidden_call_message(SYS_clone));
  if (own_name < 0) posix::fail("cannot start a process: ", std::strerror(static_cast<int>(-own_name)));
  waiter_.await(newborn_, meanwhile_);
  const Tracee child{newborn_};
  child.request(PTRACE_SETOPTIONS, 0, options_ & ~PTRACE_O_TRACEEXIT);
  return child;
}

void Borrowed::give_back() const {
  if (has_filters_suspended()) tracee_.request(PTRACE_SETOPTIONS, 0, tracing_options);
  tracee_.set_registers(saved_);
  tracee_.request(PTRACE_SETSIGMASK, sizeof(u64), reinterpret_cast<u64>(&saved_mask_));
  if (was_told_to_stop_)
    tracee_.request(PTRACE_INTERRUPT);  // which reports that stop again, if it still holds
}

}  // namespace farseal::run
