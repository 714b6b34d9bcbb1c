#include "linux/run/supervisor.h"

#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/posix/log.h"
#include "linux/run/filter.h"

namespace farseal::run {
namespace {

constexpr u64 stops_per_turn = 4;
constexpr u64 stops_per_look_at_front = 256;

}  // namespace

Supervisor::Supervisor(const Kernel& kernel, FaultServer& server, Front& front, pid_t program)
    : kernel_(kernel), server_(server), front_(front), program_(program) {
  threads_.try_emplace(program);
  server_.also_wait_for(waiter_.descriptor());
  if (front_.exists()) server_.also_wait_for(front_.descriptor());
  server_.also_wait_for(errands_.descriptor());
}

void Supervisor::run() {
  const MemoryCensus census(errands_, server_.host(), server_.counters());
  while (!threads_.empty()) {
    errands_.take_steps();
    if (!server_.serve(errands_.is_pending() ? 0 : -1)) continue;
    while (const std::optional<Stop> stop = waiter_.next(next_in_turn())) {
      try {
        handle(*stop);
      } catch (const Gone&) {
        if (const auto found = threads_.find(stop->tid);
            found != threads_.end() && found->second.space != nullptr)
          found->second.space->note_dying();
      }
      // A service manager then learns of the last end as the supervisor exits, and finds nothing left to
      // kill.
      if (threads_.empty() && !front_.exists()) return;
      errands_.take_steps();
      server_.serve(0);
      if (stops_ % stops_per_look_at_front == 0) front_.check_alive();
    }
    front_.check_alive();
  }
}

// The kernel looks for a stopped thread in a fixed order, so busy ones could keep a later one waiting for
// ever.
pid_t Supervisor::next_in_turn() {
  if (++stops_ % stops_per_turn != 0 || threads_.size() < 2) return 0;
  const auto next = threads_.upper_bound(last_in_turn_);
  return last_in_turn_ = (next != threads_.end() ? next : threads_.begin())->first;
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
  if (thread.awaits_core_dump && stop.event() != PTRACE_EVENT_EXIT) return;
  if (stop.event() == PTRACE_EVENT_STOP) return on_job_control(stop, thread);
  if (stop.event() == 0 && !stop.is_at_call()) return on_signal(tracee, thread, stop.signal());
  if (thread.space == nullptr) return tracee.resume();
  if (stop.event() == PTRACE_EVENT_SECCOMP)
    return on_call({tracee, thread, *thread.space, tracee.registers()});
  let_go(thread);
  if (stop.event() == PTRACE_EVENT_EXIT) return on_exit(tracee, thread);
  if (stop.is_at_call()) return on_return({tracee, thread, *thread.space, tracee.registers()});
  tracee.resume();
}

void Supervisor::on_call(Call call) {
  server_.note_call(call.tracee.tid);
  if (!call.space.has_agent() && needs_agent(call)) return start_agent_before(call);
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
    case SYS_madvise:
      return on_madvise(call);
    case SYS_process_madvise:
      return on_process_madvise(call);
    case SYS_munlock:
    case SYS_munlockall:
      return on_munlock(call);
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
    case SYS_openat2:
      return on_open(call);
    case SYS_mincore:
      return call.tracee.resume_until_call();
    case SYS_read:
    case SYS_pread64:
    case SYS_readv:
    case SYS_preadv:
    case SYS_preadv2:
    case SYS_dup:
    case SYS_dup2:
    case SYS_dup3:
    case SYS_fcntl:
      return on_descriptor_call(call);
    case SYS_ioctl:
      return _IOC_TYPE(call[1]) == UFFDIO ? on_userfault_call(call) : on_descriptor_call(call);
    case SYS_seccomp:
      if ((call[1] & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0)  // as when an earlier filter has one
        return refuse(call, EBUSY, "seccomp listener, which could let calls past Farseal's filter");
      [[fallthrough]];
    case SYS_prctl:
    case SYS_unshare:
    case SYS_setns:
    case SYS_setuid:
    case SYS_setreuid:
    case SYS_setresuid:
    case SYS_capset:
    case SYS_sched_setattr:
    case SYS_setrlimit:
    case SYS_prlimit64:
      call.space.is_confined = true;
      if (call.tracee.event_message() != confining_call_stop) return refuse(call, ENOSYS, nullptr);
      return call.number() == SYS_setns || call.number() == SYS_unshare ? on_namespace_call(call)
                                                                        : call.tracee.resume();
    case SYS_io_uring_setup:
      return allow_io_uring(call) ? call.tracee.resume() : void();
    default:  // a filter of the program's own wants a tracer, and this is what it gets without one
      return refuse(call, ENOSYS, nullptr);
  }
}

void Supervisor::answer(Call& call, i64 result) {
  call.registers.orig_rax = ~u64{0};
  call.registers.rax = result;
  call.tracee.set_registers(call.registers);
  call.tracee.resume();
}

void Supervisor::warn_once(const char* refused) {
  if (warnings_given_.insert(refused).second) posix::log("refused the program's ", refused);
}

void Supervisor::refuse(Call& call, int error, const char* why) {
  if (why != nullptr) warn_once(why);
  answer(call, -error);
}

void Supervisor::hold(Thread& thread, u64 address) {
  const dilos::PageNumber page = thread.space->range_of(address, 0).first;
  if (thread.space->far.is_paged(page)) server_.hold(thread.held.emplace_back(page));
}

void Supervisor::let_go(Thread& thread) {
  for (const dilos::PageNumber page : std::exchange(thread.held, {})) server_.host().let_go(page);
}

}  // namespace farseal::run
