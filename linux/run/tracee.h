// ptrace: stopped threads, and waiting for them to stop.
#pragma once

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::run {

inline constexpr long tracing_options = PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACESECCOMP |
                                        PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                                        PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;

// The thread was killed in the middle of our dealings with it. Its end comes as a Stop of its own.
struct Gone {};

// The message for a system call of ours in one of the job's processes, which a seccomp filter there forbids.
std::string forbidden_call_message(u64 number);

struct Stop {
  pid_t tid;
  int status;

  bool has_ended() const { return !WIFSTOPPED(status); }
  int event() const { return status >> 16; }
  int signal() const { return WSTOPSIG(status); }
  bool is_at_call() const { return signal() == (SIGTRAP | 0x80); }
  bool is_birth() const {
    return event() == PTRACE_EVENT_CLONE || event() == PTRACE_EVENT_FORK || event() == PTRACE_EVENT_VFORK;
  }
};

using Registers = user_regs_struct;
using Arguments = std::array<u64, 6>;

unsigned long long& argument_of(Registers& registers, size_t index);

// A stopped thread. Every call may throw Gone.
struct Tracee {
  pid_t tid;

  void request(__ptrace_request kind, u64 address = 0, u64 data = 0) const;
  // Killed, or on its way out. This one does not throw Gone.
  bool is_doomed() const;
  // The system call for which a seccomp filter has killed it, if it has stopped at its exit. Does not throw.
  std::optional<u64> fatal_call() const;
  Registers registers() const;
  void set_registers(const Registers& registers) const;
  u64 event_message() const;
  void resume(int signal = 0) const { request(PTRACE_CONT, 0, signal); }
  void resume_until_call(int signal = 0) const { request(PTRACE_SYSCALL, 0, signal); }
};

// SIGCHLD must be blocked.
class Waiter {
 public:
  // Does other work, and may sleep for so many milliseconds or until descriptor() is readable.
  using Meanwhile = std::function<void(int most_ms)>;

  // `before_return` is called before a stop is returned, or Gone thrown.
  explicit Waiter(std::function<void()> before_return);

  int descriptor() const { return signals_.get(); }
  // Any thread's, without waiting, and that of `preferred` first. An end is kept from the thread's parent
  // until the next call.
  std::optional<Stop> next(pid_t preferred);
  // One thread's. Throws Gone if it is ending instead.
  Stop await(pid_t tid, const Meanwhile& meanwhile);

 private:
  void forget_signal() const;
  static std::optional<Stop> take_stop();
  std::optional<Stop> take(idtype_t kind, pid_t tid);

  std::function<void()> before_return_;
  posix::Descriptor signals_;
  std::deque<Stop> put_back_;
  pid_t to_reap_ = 0;
};

// Borrows a stopped thread to make system calls of ours, with its signals held off until give_back().
class Borrowed {
 public:
  Borrowed(Tracee tracee, Waiter& waiter, Waiter::Meanwhile meanwhile);

  // Until give_back(), no seccomp filter applies to the thread or to its clones. That takes CAP_SYS_ADMIN and
  // a supervisor with no filter, and otherwise nothing changes. Only our own code may run meanwhile.
  void suspend_filters();
  bool has_filters_suspended() const { return options_ != tracing_options; }

  // `site` is the address of a syscall instruction. Returns -errno on failure.
  i64 call(u64 site, u64 number, const Arguments& arguments);
  // Makes a process that shares its memory, and is stopped. `own_name` gets what the thread calls it.
  Tracee clone(u64 site, i64& own_name);
  void give_back() const;

  const Tracee& tracee() const { return tracee_; }
  u64 next_instruction() const { return saved_.rip; }

 private:
  Stop await_in_call(u64 number);

  Tracee tracee_;
  Waiter& waiter_;
  Waiter::Meanwhile meanwhile_;
  Registers saved_;
  u64 saved_mask_ = 0;
  long options_ = tracing_options;
  pid_t newborn_ = 0;
  bool was_told_to_stop_ = false;
};

}  // namespace farseal::run
