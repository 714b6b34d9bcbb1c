#include "linux/run/supervisor.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "posix/clock.h"
#include "posix/log.h"

namespace farseal::run {

Supervisor::Supervisor(FaultServer& server, Front& front, pid_t program)
    : server_(server), front_(front), program_(program) {
  threads_.try_emplace(program);
  server_.also_wait_for(waiter_.descriptor());
  server_.also_wait_for(front_.descriptor());
}

void Supervisor::run() {
  while (!threads_.empty()) {
    if (!server_.serve(-1)) continue;
    while (const std::optional<Stop> stop = waiter_.next()) {
      try {
        handle(*stop);
      } catch (const Gone&) {
        if (const auto found = threads_.find(stop->tid);
            found != threads_.end() && found->second.space != nullptr)
          found->second.space->note_dying();
      }
      server_.serve(0);
    }
    front_.check_alive();
  }
}

void Supervisor::handle(const Stop& stop) {
  if (stop.has_ended()) return on_end(stop);
  const Tracee tracee{stop.tid};
  const auto found = threads_.find(stop.tid);
  if (stop.event() == PTRACE_EVENT_EXEC) return on_exec(tracee);
  if (found == threads_.end()) {  // its parent was killed while making it, so its memory is unknown
    kill(stop.tid, SIGKILL);
    return tracee.resume();
  }
  Thread& thread = found->second;
  if (stop.event() == PTRACE_EVENT_STOP) return on_job_control(stop);
  if (stop.event() == 0 && !stop.is_at_call()) return tracee.resume(stop.signal());
  if (thread.space == nullptr) return tracee.resume();
  if (stop.event() == PTRACE_EVENT_SECCOMP)
    return on_call({tracee, thread, *thread.space, tracee.registers()});
  let_go(thread);
  if (stop.event() == PTRACE_EVENT_EXIT) return on_exit(tracee, thread);
  tracee.resume();
}

void Supervisor::on_job_control(const Stop& stop) {
  const bool is_stopped = stop.signal() != SIGTRAP;
  if (stop.tid == program_) front_.follow_job_control(is_stopped);
  Tracee{stop.tid}.request(is_stopped ? PTRACE_LISTEN : PTRACE_CONT);
}

void Supervisor::on_call(Call call) {
  server_.placement().note(call.tracee.tid, posix::monotonic_ns());
  switch (call.number()) {
    case SYS_sched_getaffinity:
    case SYS_sched_setaffinity:
      server_.placement().release_all();
      return call.tracee.resume();
    case SYS_mmap:
      return on_mmap(call);
    case SYS_munmap:
      return on_munmap(call);
    case SYS_mremap:
      return on_mremap(call);
    case SYS_brk:
      return on_brk(call);
    case SYS_madvise: {
      const auto advice = static_cast<u32>(call[2]);
      if (advice == advice_guard_install) return refuse(call, EINVAL, nullptr);
      const bool drops = advice == MADV_DONTNEED || advice == MADV_FREE || advice == advice_dontneed_locked;
      return drops ? on_drop(call) : on_fork_advice(call);
    }
    case SYS_mlock:
    case SYS_mlock2:
      return on_mlock(call);
    case SYS_mlockall:
      return refuse(call, ENOMEM, "mlockall, which would keep all its memory local");
    case SYS_clone:
    case SYS_fork:
    case SYS_vfork:
      return on_clone(call);
    case SYS_set_tid_address:
      call.thread.cleared_at_exit = call[0];
      return call.tracee.resume();
    case SYS_futex: {  // one that the kernel fails, instead of waiting for its page
      const u64 command = call[1] & (FUTEX_PRIVATE_FLAG - 1);
      hold(call.thread, call[0]);
      if (command == FUTEX_WAKE_OP || command == FUTEX_WAIT_REQUEUE_PI || command == FUTEX_CMP_REQUEUE_PI)
        hold(call.thread, call[4]);
      return call.thread.held.empty() ? call.tracee.resume() : call.tracee.resume_until_call();
    }
    case SYS_open:
    case SYS_openat:
    case SYS_open_by_handle_at:
    case SYS_fcntl:
      return refuse(call, EINVAL, "O_DIRECT, which is safe with far memory only from Linux 6.8");
    case SYS_io_uring_setup:
      return refuse(call, ENOSYS, "io_uring, which is safe with far memory only from Linux 6.8");
    default:  // a filter of the program's own wants a tracer, and this is what it gets without one
      return refuse(call, ENOSYS, nullptr);
  }
}

void Supervisor::refuse(Call& call, int error, const char* why) {
  if (why != nullptr && warnings_given_.insert(why).second) posix::log("refused the program's ", why);
  call.registers.orig_rax = ~u64{0};
  call.registers.rax = -error;
  call.tracee.set_registers(call.registers);
  call.tracee.resume();
}

void Supervisor::hold(Thread& thread, u64 address) {
  const dilos::PageNumber page = thread.space->range_of(address, 0).first;
  if (thread.space->far.find(page)) server_.hold(thread.held.emplace_back(page));
}

void Supervisor::let_go(Thread& thread) {
  for (const dilos::PageNumber page : std::exchange(thread.held, {})) server_.host().let_go(page);
}

}  // namespace farseal::run
