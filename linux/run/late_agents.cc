// Starting an agent takes about as long as starting a small program. So while its far memory is small, and it
// makes only the commonest calls, a process goes without one, and its pages stay local.
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"
#include "linux/run/proc.h"
#include "linux/run/sandbox.h"
#include "linux/run/supervisor.h"

namespace farseal::run {
namespace {

// Such processes together can hold at most this share of local memory.
constexpr u64 local_pages_per_page_without_agent = 8;

bool next_child_would_be_init(pid_t tid) {
  const std::string wanted = proc_link(tid, "ns/pid_for_children");
  return wanted.empty() ||
         std::ranges::none_of(std::filesystem::directory_iterator("/proc"), [&](const auto& entry) {
           std::error_code unreadable;
           return std::filesystem::read_symlink(entry.path() / "ns/pid", unreadable) == wanted;
         });
}

}  // namespace

void Supervisor::attaching(pid_t pid, const std::function<void()>& attach) {
  const auto fail = [&](const char* cause, const char* advice) {
    if (Tracee{pid}.is_doomed()) throw Gone{};
    posix::fail("cannot attach to ", proc_link(pid, "exe"), ": ", cause, advice);
  };
  const char* usual_advice = prctl(PR_GET_SECCOMP) != 0
                                 ? advice_on_refusal()
                                 : ". Its limits must allow it one helper process, and so must any seccomp "
                                   "filter of its own, unless `farseal run` has CAP_SYS_ADMIN";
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
    fail(error.what(), !advice_on_error(error.what()).empty() ? "" : usual_advice);
  }
}

u64 Supervisor::most_without_agents() const {
  return server_.local_pages() / local_pages_per_page_without_agent / Space::most_pages_without_agent;
}

bool Supervisor::may_wait_for_agent(const Space& space) const {
  return !space.is_confined && without_agents_.size() < most_without_agents();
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
  start_agent(call.tracee, call.space, false);
  call.tracee.resume();
}

// Linux lets only a process that shares its memory with nobody join a time namespace, or unshare its memory.
// If the agent may be all that is in the way, it ends, the call is made again, and another agent starts.
void Supervisor::on_namespace_call(Call& call) {
  constexpr u32 time_namespace = 0x80;
  Space& space = call.space;
  const bool joins = call.number() == SYS_setns;
  const u32 flags = call[joins ? 1 : 0];
  const bool must_be_alone = joins ? flags == 0 || (flags & time_namespace) != 0 : (flags & CLONE_VM) != 0;
  if (!must_be_alone || space.threads.size() > 1 || complete(call, {}) != (joins ? -EUSERS : -EINVAL))
    return call.tracee.resume();
  const pid_t tid = call.tracee.tid;
  if (next_child_would_be_init(tid)) {  // and that would be the agent
    warn_once("setns or unshare, which must not come between unshare(CLONE_NEWPID) and the next fork");
    return call.tracee.resume();
  }
  server_.quiesce();
  space.stop_agent();
  Borrowed thread(call.tracee, waiter_, serving_);
  const i64 result = thread.call(space.agent_mapping(), call.number(), {call[0], call[1]});
  thread.give_back();
  start_agent(call.tracee, space, false);
  call.registers.rax = result;
  call.tracee.set_registers(call.registers);
  call.tracee.resume();
}

void Supervisor::start_agent(Tracee tracee, Space& space, bool is_newborn) {
  server_.placement().release(tracee.tid, tracee.tid);
  Borrowed thread(tracee, waiter_, serving_);
  // Nothing but this thread can write to a newborn's memory, and so to the agent's code.
  if (is_newborn && space.is_confined) thread.suspend_filters();
  attaching(tracee.tid, [&] { space.start_agent(thread, waiter_, serving_); });
  without_agents_.erase(&space);
  thread.give_back();
}

}  // namespace farseal::run
