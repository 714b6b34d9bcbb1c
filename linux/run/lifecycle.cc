// Threads and processes that begin, execute and end.
#include <linux/futex.h>
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "linux/run/proc.h"
#include "linux/run/supervisor.h"
#include "linux/stats_file.h"

namespace farseal::run {
namespace {

constexpr u64 code_segment_64 = 0x33;
constexpr int most_waits_for_exit = 100;

}  // namespace

void Supervisor::enter(pid_t tid, Space& space) {
  threads_[tid].space = &space;
  space.threads.insert(tid);
  process_count_.set(server_.host().space_count());
}

void Supervisor::leave(pid_t tid) {
  server_.placement().release(tid, 0);
  auto entry = threads_.extract(tid);
  if (entry.empty() || entry.mapped().space == nullptr) return;
  let_go(entry.mapped());
  Space& space = *entry.mapped().space;
  space.threads.erase(tid);
  if (space.threads.empty()) {
    without_agents_.erase(&space);
    server_.close(space);
  }
  process_count_.set(server_.host().space_count());
}

void Supervisor::on_clone(Call& call) {
  const u64 flags = call.number() == SYS_clone ? call[0] : call.number() == SYS_vfork ? CLONE_VM : 0;
  const bool copies_memory = (flags & CLONE_VM) == 0;
  if ((flags & CLONE_UNTRACED) != 0) {
    argument_of(call.registers, 0) &= ~u64{CLONE_UNTRACED};
    call.tracee.set_registers(call.registers);
  }
  if (copies_memory && call.space.hears_removals()) call.space.reread_fork_advice();
  if (copies_memory) server_.make_room_to_fork(call.space);

  const bool parent_has_agent = call.space.has_agent();
  Space* child_space = copies_memory ? nullptr : &call.space;
  const auto close_if_unused = [&] {
    if (child_space != nullptr && child_space->threads.empty()) server_.close(*child_space);
  };
  std::optional<pid_t> child;
  try {
    child = await_birth(call, copies_memory, child_space);
  } catch (const Gone&) {
    close_if_unused();
    throw;
  }
  if (!child) {
    close_if_unused();
    return call.tracee.resume();
  }
  if (child_space == nullptr) posix::fail("a fork could not be followed");
  enter(*child, *child_space);
  child_space->is_confined |= (flags & (CLONE_NEWPID | CLONE_NEWUSER)) != 0;
  if ((flags & CLONE_THREAD) != 0) {
    threads_[*child].followed_descriptors = call.thread.followed_descriptors;
  } else {
    *threads_[*child].followed_descriptors = *call.thread.followed_descriptors;
  }
  if ((flags & CLONE_THREAD) == 0) threads_[*child].tripwire.emplace(*child, child_space->faults());
  if ((flags & CLONE_CHILD_CLEARTID) != 0) threads_[*child].cleared_at_exit = call[3];
  ptrace(PTRACE_CONT, call.tracee.tid, 0, 0);  // if it has just been killed, its child still needs us
  if (!copies_memory) return;                  // its first stop comes like any other

  try {
    const Stop first = waiter_.await(*child, serving_);
    attaching(*child, [&] { child_space->open_memory(*child); });
    if (parent_has_agent || !may_wait_for_agent(*child_space)) start_agent({*child}, *child_space, true);
    if (!child_space->has_agent()) without_agents_.insert(child_space);
    server_.make_far_again(*child_space, child_space->whole());               // a child inherits no lock
    if (first.signal() != SIGTRAP) Tracee{*child}.request(PTRACE_INTERRUPT);  // born into a job-control stop
    Tracee{*child}.resume();
  } catch (const Gone&) {
    child_space->note_dying();
  }
}

// Nothing if the call failed. The pages must be as the kernel copied them until the pager has copied them
// too.
std::optional<pid_t> Supervisor::await_birth(Call& call, bool copies_memory, Space*& child_space) {
  server_.placement().release(call.tracee.tid, call.tracee.tid);
  call.tracee.resume_until_call();
  const Stop stop = waiter_.await(call.tracee.tid, [&](int most_ms) {
    if (!copies_memory || child_space != nullptr) return serving_(most_ms);
    server_.collect(most_ms);
    posix::Descriptor faults = server_.take_forked();
    if (faults.get() < 0) return;
    child_space = &server_.host().add_space();
    child_space->inherit(call.space, std::move(faults));
    server_.copy_to_child(call.space, *child_space);
    server_.listen_to(*child_space);
  });
  return stop.is_birth() ? std::optional(static_cast<pid_t>(call.tracee.event_message())) : std::nullopt;
}

void Supervisor::on_exec(Tracee tracee) {
  const auto before = static_cast<pid_t>(tracee.event_message());  // another id, if it was not the leader
  server_.placement().release(before, tracee.tid);
  const auto followed_descriptors = threads_[before].followed_descriptors;
  const bool is_confined = threads_[before].space != nullptr && threads_[before].space->is_confined;
  leave(before);
  leave(tracee.tid);
  Space& space = server_.host().add_space();
  space.is_confined = is_confined;
  enter(tracee.tid, space);
  threads_[tracee.tid].followed_descriptors = followed_descriptors;

  tracee.resume_until_call();
  waiter_.await(tracee.tid, serving_);
  if (tracee.registers().cs != code_segment_64)
    posix::fail("cannot attach to a 32-bit program; use a build for x86-64");
  Borrowed thread(tracee, waiter_, serving_);
  attaching(tracee.tid, [&] { space.attach(thread, waiter_, serving_, may_wait_for_agent(space)); });
  server_.listen_to(space);
  threads_[tracee.tid].tripwire.emplace(tracee.tid, space.faults());
  if (!space.has_agent()) without_agents_.insert(&space);
  thread.give_back();
  tracee.resume();
}

// An exiting thread cannot wait for a page, and the kernel would skip what it writes for those who outlive
// it.
void Supervisor::on_exit(Tracee tracee, Thread& thread) {
  if (!thread.space->is_dead()) {
    hold(thread, thread.cleared_at_exit);
    hold_robust_locks(tracee.tid, thread);
  }
  const bool is_leader = syscall(SYS_tgkill, tracee.tid, tracee.tid, 0) == 0;
  tracee.resume();
  // So that many threads that end together do not hold a page each.
  for (int waits = 0; !is_leader && !thread.held.empty() && waits < most_waits_for_exit; ++waits) {
    siginfo_t ended{};
    waitid(P_PID, tracee.tid, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL);
    if (ended.si_pid != 0) return let_go(thread);
    usleep(waits * 10);
  }
}

void Supervisor::hold_robust_locks(pid_t tid, Thread& thread) {
  u64 head_address = 0;
  size_t head_bytes = 0;
  if (syscall(SYS_get_robust_list, tid, &head_address, &head_bytes) != 0 || head_address == 0) return;
  const auto word_at = [&](u64 address) {
    u64 word = 0;
    hold(thread, address);
    thread.space->read(address, &word, sizeof(word));
    return word;
  };
  constexpr u64 is_pi = 1;
  const u64 to_lock = word_at(head_address + offsetof(robust_list_head, futex_offset));
  const u64 pending = word_at(head_address + offsetof(robust_list_head, list_op_pending)) & ~is_pi;
  if (pending != 0) hold(thread, pending + to_lock);
  u64 entry = word_at(head_address) & ~is_pi;
  for (int count = 0; count < ROBUST_LIST_LIMIT && entry != 0 && entry != head_address; ++count) {
    hold(thread, entry + to_lock);
    entry = word_at(entry) & ~is_pi;
  }
}

// A thread that executes a program takes its leader's id. If it is killed before it has told us so, nothing
// more is ever reported under its old one.
void Supervisor::forget_vanished_threads(const Space& space) {
  for (const pid_t tid : std::vector(space.threads.begin(), space.threads.end())) {
    siginfo_t ignored{};
    if (!threads_[tid].tripwire && waitid(P_PID, tid, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
      leave(tid);
  }
}

void Supervisor::on_end(const Stop& stop) {
  if (!threads_.contains(stop.tid)) {
    if (Space* space = server_.host().find_by_agent(stop.tid)) space->lose_agent(true);
    return;
  }
  if (Space* space = threads_[stop.tid].space; space != nullptr && threads_[stop.tid].tripwire) {
    if (WCOREDUMP(stop.status)) after_core_dump(stop.tid, *space);
    forget_vanished_threads(*space);
  }
  if (stop.tid == program_) linux_host::StatsFile::write_all();
  leave(stop.tid);
  if (stop.tid != program_) return;
  program_ = 0;
  front_.report_end(stop.status, !threads_.empty());
}

}  // namespace farseal::run
