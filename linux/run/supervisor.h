// Follows every thread of a job by ptrace. A seccomp filter stops each call that changes the memory, so the
// pager changes with it, in step.
#pragma once

#include "linux/run/fault_server.h"
#include "linux/run/front.h"
#include "linux/run/memory_census.h"
#include "linux/run/tripwire.h"

namespace farseal::run {

class Supervisor {
 public:
  // `program` is traced, and has yet to execute.
  Supervisor(const Kernel& kernel, FaultServer& server, Front& front, pid_t program);

  // Until every process of the job has ended.
  void run();
  const Counter& process_count() const { return process_count_; }
  // For another thread, one at a time. Returns a refusal, or nothing once the cap has moved.
  Text resize(u64 local_bytes);

 private:
  struct Thread {
    Space* space = nullptr;
    u64 cleared_at_exit = 0;  // the address that pthread_join() waits on
    std::vector<dilos::PageNumber> held;
    std::optional<Tripwire> tripwire;  // for a process's leader
    // The numbers that its process has a pagemap_filter() for.
    std::shared_ptr<std::set<u32>> followed_descriptors = std::make_shared<std::set<u32>>();
    bool was_interrupted = false;
    bool awaits_core_dump = false;  // which another thread will make, and which ends this one
  };

  // A thread that is stopped before a system call.
  struct Call {
    Tracee tracee;
    Thread& thread;
    Space& space;
    Registers registers;

    u64 number() const { return registers.orig_rax; }
    u64 operator[](size_t index) { return argument_of(registers, index); }
  };

  // supervisor.cc
  pid_t next_in_turn();
  void handle(const Stop& stop);
  void on_call(Call call);
  static void answer(Call& call, i64 result);
  void warn_once(const char* refused);
  void refuse(Call& call, int error, const char* why);
  void hold(Thread& thread, u64 address);
  void let_go(Thread& thread);

  // signal_stops.cc
  void stop_other_threads(Tracee tracee, Space& space);
  void on_job_control(const Stop& stop, Thread& thread);
  void on_signal(Tracee tracee, Thread& thread, int signal);
  void before_core_dump(Tracee tracee, Space& space, int signal);
  void after_core_dump(pid_t process, const Space& space);

  // descriptor_calls.cc
  void on_open(Call& call);
  Space* pagemap_owner(pid_t tid, u64 descriptor);
  void on_descriptor_call(Call& call);
  void on_return(Call call);
  void follow_pagemap(Call& call, u32 descriptor);
  void correct_pagemap_read(Call& call, u64 bytes);
  static bool is_ring(pid_t tid, u64 descriptor);
  bool allow_io_uring(Call& call);

  // lifecycle.cc
  void on_clone(Call& call);
  std::optional<pid_t> await_birth(Call& call, bool copies_memory, Space*& child_space);
  void on_exec(Tracee tracee);
  void on_exit(Tracee tracee, Thread& thread);
  void hold_robust_locks(pid_t tid, Thread& thread);
  void forget_vanished_threads(const Space& space);
  void on_end(const Stop& stop);
  void enter(pid_t tid, Space& space);
  void leave(pid_t tid);

  // late_agents.cc
  // Runs `attach`, and words its failure.
  static void attaching(pid_t pid, const std::function<void()>& attach);
  bool may_wait_for_agent(const Space& space) const;
  u64 most_without_agents() const;
  bool has_too_many_without_agents() const { return without_agents_.size() > most_without_agents(); }
  static bool needs_agent(Call& call);
  void start_agent_before(Call& call);
  void on_namespace_call(Call& call);
  void start_agent(Tracee tracee, Space& space, bool is_newborn);

  // own_userfaults.cc
  void on_userfault_call(Call& call);
  void register_far_memory(Call& call, const Range& range);
  // Makes the range ordinary local memory. False if the kernel has run out of mappings.
  bool give_up_far_memory(Space& space, const Range& range);
  // True if the program's own userfaultfd will report this call's change to the ranges. The call has then
  // been resumed or refused.
  bool leave_to_programs_handler(Call& call, const std::vector<Range>& ranges);

  // resizing.cc
  void interrupt_those_without_agents();
  void start_agent_if_over_limit(Tracee tracee, Thread& thread);

  // memory_calls.cc
  // Lets the call run, with one argument changed meanwhile if need be. No far page of `changed` moves until
  // then.
  i64 complete(Call& call, const Range& changed, size_t argument = 0, std::optional<u64> replacement = {});
  bool would_harm_agent(Call& call, const Range& range);
  void forget(Space& space, const Range& range);
  void forget_unwatched(Space& space, const Range& range, bool page_by_page);
  void make_far(Space& space, const Range& range, bool is_writable);
  void on_mmap(Call& call);
  void on_munmap(Call& call);
  void on_mremap(Call& call);
  void on_brk(Call& call);
  void on_madvise(Call& call);
  void on_process_madvise(Call& call);
  void follow_advice(Space& space, const Range& range, u32 advice, bool was_whole);

  // memory_locks.cc
  void on_mlock(Call& call);
  void on_munlock(Call& call);
  void make_far_where_unlocked(Space& space, const Range& range);

  const Kernel& kernel_;
  FaultServer& server_;
  Front& front_;
  pid_t program_;
  Waiter waiter_{[this] { server_.pause(); }};
  Waiter::Meanwhile serving_ = [this](int most_ms) { server_.serve(most_ms); };
  Waiter::Meanwhile collecting_ = [this](int most_ms) { server_.collect(most_ms); };
  std::map<pid_t, Thread> threads_;
  std::set<const Space*> without_agents_;
  u64 stops_ = 0;
  pid_t last_in_turn_ = 0;
  std::set<const char*> warnings_given_;
  bool has_given_up_memory_ = false;
  Counter process_count_;
  Errands errands_;
};

}  // namespace farseal::run
