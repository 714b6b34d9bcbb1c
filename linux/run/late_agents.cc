// Starting an agent takes about as long as starting a small program. So while its far memory is small, and it
// makes only the commonest calls, a process goes without one, and its pages stay local.
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"
#include "linux/run/proc.h"
#include "linux/run/supervisor.h"

namespace farseal::run {
namespace {

// Such processes together can hold at most this share of local memory.
constexpr u64 local_pages_per_page_without_agent = 8;

}  // namespace

void Supervisor::attaching(pid_t pid, const std::function<void()>& attach) {
  const auto fail = [&](const char* cause, const char* advice) {
    if (Tracee{pid}.is_doomed()) throw Gone{};
    posix::fail("cannot attach to ", proc_link(pid, "exe"), ": ", cause, advice);
  };
  const char* usual_advice = prctl(PR_GET_SECCOMP) != 0
                                 ? advice_on_refusal()
                                 : ". Its limits on processes and descriptors, and any seccomp filter or "
                                   "PR_SET_MDWE of its own, must allow it one helper process";
  try {
    attach();
  } catch (const Gone&) {
    kill(pid, SIGKILL);  // in case it was only the helper that was killed
    throw;
  } catch (const Agent::Dead&) {
    fail("its agent was killed", usual_advice);
  } catch (const std::invalid_argument& error) {
    fail(error.what(), "");
  } catch (const std::runtime_error& error) {
    fail(error.what(), is_out_of_descriptors(error.what()) ? "" : usual_advice);
  }
}

bool Supervisor::may_wait_for_agent(const Space& space) const {
  const u64 most =
      server_.local_pages() / local_pages_per_page_without_agent / Space::most_pages_without_agent;
  return !space.is_confined && without_agents_.size() < most;
}

bool Supervisor::needs_agent(Call& call) {
  const auto would_outgrow = [&](u64 bytes) {
    return call.space.far.pages() + bytes / page_bytes >= Space::most_pages_without_agent;
  };
  switch (call.number()) {
    case SYS_mmap:
      return call[5] == IORING_OFF_SQES || ((call[3] & MAP_ANONYMOUS) != 0 && would_outgrow(call[1])) ||
             (call[3] & MAP_LOCKED) != 0;
    case SYS_brk:
      return call[0] > call.space.heap_end && would_outgrow(call[0] - call.space.heap_end);
    case SYS_munmap:
    case SYS_open:
    case SYS_openat:
    case SYS_openat2:
    case SYS_set_tid_address:
    case SYS_sched_getaffinity:
    case SYS_fork:
    case SYS_vfork:
      return false;
    case SYS_clone:
      return (call[0] & ~u64{CLONE_VM | CLONE_VFORK | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | CSIGNAL}) !=
             0;
    default:  // it either uses the agent, or might make it impossible to start one later
      return true;
  }
}

// The call is put off, and stops again once the thread has been given back.
void Supervisor::start_agent_before(Call& call) {
  Registers again = call.registers;
  again.rax = std::exchange(again.orig_rax, ~u64{0});
  again.rip -= posix::syscall_instruction_bytes;
  call.tracee.set_registers(again);
  call.tracee.resume_until_call();
  waiter_.await(call.tracee.tid, serving_);
  start_agent(call.tracee, call.space);
  call.tracee.resume();
}

void Supervisor::start_agent(Tracee tracee, Space& space) {
  server_.placement().release(tracee.tid, tracee.tid);
  Borrowed thread(tracee, waiter_, serving_);
  attaching(tracee.tid, [&] { space.start_agent(thread, waiter_, serving_); });
  without_agents_.erase(&space);
  thread.give_back();
}

}  // namespace farseal::run
