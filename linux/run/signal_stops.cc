// Threads that have stopped for a signal, or because the supervisor asked.
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "base/posix/log.h"
#include "linux/run/core_dump.h"
#include "linux/run/proc.h"
#include "linux/run/supervisor.h"

namespace farseal::run {
namespace {

bool has_default_action(pid_t tid, int signal) {
  const std::string status = proc_text(tid, "status");
  const auto mask = [&](const char* label) {
    return std::strtoull(proc_field(status, label).c_str(), nullptr, 16);
  };
  return ((mask("SigIgn:") | mask("SigCgt:")) >> (signal - 1) & 1) == 0;
}

// A parent in vfork() cannot stop yet, but will before it runs.
bool is_still(pid_t tid) {
  const char state = run_state(tid);
  if (state != 'D') return state == 't' || state == 'Z' || state == 'X';
  if (is_forbidden(tid, "syscall")) {
    const std::string place = proc_text(tid, "wchan");
    return place.starts_with("kernel_clone") || place.starts_with("wait_for_vfork_done");
  }
  const long call = std::strtol(proc_text(tid, "syscall").c_str(), nullptr, 10);
  return call == SYS_vfork || call == SYS_clone;
}

// Any stop makes these fail with EINTR, having done nothing.
bool fails_when_stopped(u64 call) {
  constexpr std::array<u64, 7> calls{SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2,   SYS_io_getevents,
                                     SYS_semop,      SYS_semtimedop,  SYS_rt_sigtimedwait};
  return std::ranges::find(calls, call) != calls.end();
}

void report_holes(pid_t process, const std::string& cause) {
  posix::log("the core of process ", process, " has zeros for absent pages: ", cause);
}

}  // namespace

// They stay stopped until run() comes to their stops.
void Supervisor::stop_other_threads(Tracee tracee, Space& space) {
  std::vector<pid_t> running;
  for (const pid_t tid : space.threads) {
    if (tid == tracee.tid || run_state(tid) == 't' || ptrace(PTRACE_INTERRUPT, tid, 0, 0) != 0) continue;
    threads_[tid].was_interrupted = true;
    running.push_back(tid);
  }
  while (std::erase_if(running, is_still), !running.empty()) {
    if (tracee.is_doomed()) throw Gone{};  // and whoever killed it may be waiting for the others to end
    server_.serve(1);
    server_.pause();
    sched_yield();
  }
}

void Supervisor::on_job_control(const Stop& stop, Thread& thread) {
  const Tracee tracee{stop.tid};
  const bool is_stopped = stop.signal() != SIGTRAP;
  if (std::exchange(thread.was_interrupted, false) && !is_stopped) {
    constexpr i64 restart_unless_handled = -514;  // ERESTARTNOHAND
    Registers registers = tracee.registers();
    if (static_cast<i64>(registers.rax) == -EINTR && fails_when_stopped(registers.orig_rax)) {
      registers.rax = restart_unless_handled;
      tracee.set_registers(registers);
    }
  }
  if (!is_stopped) start_agent_if_over_limit(tracee, thread);
  if (stop.tid == program_) front_.follow_job_control(is_stopped);
  tracee.request(is_stopped ? PTRACE_LISTEN : PTRACE_CONT);
}

void Supervisor::on_signal(Tracee tracee, Thread& thread, int signal) {
  if (thread.space != nullptr && is_core_signal(signal) && has_default_action(tracee.tid, signal)) {
    const pid_t process = process_of(tracee.tid);
    if (innermost_id(process) == 1) {
      // The kernel drops a traced init's fatal signals, so its faulting instruction would repeat for ever.
      siginfo_t cause{};
      tracee.request(PTRACE_GETSIGINFO, 0, reinterpret_cast<u64>(&cause));
      if (cause.si_code > 0 && signal != SIGQUIT && signal != SIGXCPU && signal != SIGXFSZ) {
        posix::log("process ", process, ", the init of a pid namespace, was killed for its SIG",
                   sigabbrev_np(signal));
        kill(process, SIGKILL);
      }
    } else if (!would_dump_anonymous_memory(tracee.tid)) {
      thread.space->core_problem = nullptr;
    } else if (thread.space->has_agent()) {
      before_core_dump(tracee, *thread.space, signal);
    } else {
      prepare_core_without_agent(tracee.tid);
    }
  }
  tracee.resume(signal);
}

void Supervisor::before_core_dump(Tracee tracee, Space& space, int signal) {
  const std::vector<pid_t> own = threads_beside(tracee.tid);
  if (!std::ranges::includes(std::set(own.begin(), own.end()), space.threads)) {
    space.core_problem = "another process shares its memory";
    return;
  }
  stop_other_threads(tracee, space);
  if (!has_default_action(tracee.tid, signal)) return;
  for (const pid_t tid : space.threads) threads_[tid].awaits_core_dump = tid != tracee.tid;
  try {
    // By the time that the threads exit, no page can be fetched.
    for (const pid_t tid : space.threads) hold_robust_locks(tid, threads_[tid]);
    prepare_core(server_, space, tracee.tid, [&] {
      front_.check_alive();
      if (tracee.is_doomed()) throw Gone{};
    });
  } catch (const Agent::Dead&) {
    space.lose_agent(false);
  } catch (const CoreFailure& failure) {
    report_holes(process_of(tracee.tid), failure.cause);
  }
  // What is still resident must stay where it is until it has been dumped.
  space.note_dying();
  server_.quiesce();
  forget(space, space.whole());
}

void Supervisor::after_core_dump(pid_t process, const Space& space) {
  bool had_remote_pages = false;
  server_.quiesce();
  server_.for_each_remote(space.whole(), [&](dilos::PageNumber /*page*/) { had_remote_pages = true; });
  if (had_remote_pages && space.core_problem != nullptr) report_holes(process, space.core_problem);
}

}  // namespace farseal::run
