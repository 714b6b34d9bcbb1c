// `farseal resize`. A smaller cap also leaves room for fewer of the small processes that go without an agent,
// so the others are interrupted and given one.
#include "base/posix/clock.h"
#include "dilos/resize.h"
#include "linux/run/proc.h"
#include "linux/run/supervisor.h"

namespace farseal::run {
namespace {

constexpr u64 interrupt_every_ns = 10'000'000;
// A process that is stopped gets its agent when it goes on.
constexpr u64 longest_wait_for_agents_ns = 1'000'000'000;

}  // namespace

Text Supervisor::resize(u64 local_bytes) {
  std::optional<dilos::Resize> resize;
  size_t left_without = 0;
  u64 progress_ns = 0;
  u64 interrupted_ns = 0;
  const bool is_over = errands_.run([&] {
    const u64 now_ns = posix::monotonic_ns();
    if (!resize) server_.begin_resize(resize, local_bytes);
    if (std::exchange(left_without, without_agents_.size()) != without_agents_.size()) progress_ns = now_ns;
    if (has_too_many_without_agents() && now_ns - progress_ns < longest_wait_for_agents_ns) {
      if (now_ns - interrupted_ns < interrupt_every_ns) return false;
      interrupted_ns = now_ns;
      interrupt_those_without_agents();
      return false;
    }
    return server_.advance_resize(*resize);
  });
  return is_over ? resize->refusal() : Text("the job has ended");
}

// Another stop can swallow an interruption, so the caller repeats this.
void Supervisor::interrupt_those_without_agents() {
  for (const Space* space : without_agents_) {
    for (const pid_t tid : space->threads) {
      if (const char state = run_state(tid); state != 'S' && state != 'R') continue;
      if (ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0) threads_[tid].was_interrupted = true;
    }
  }
}

// For a thread that an interruption has stopped. The second one leads it through the kernel's handling of
// signals again, which is what restarts the call that it was in.
void Supervisor::start_agent_if_over_limit(Tracee tracee, Thread& thread) {
  if (!without_agents_.contains(thread.space) || !has_too_many_without_agents()) return;
  start_agent(tracee, *thread.space, false);
  tracee.request(PTRACE_INTERRUPT);
}

}  // namespace farseal::run
