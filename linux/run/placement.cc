#include "linux/run/placement.h"

#include <sys/timerfd.h>

#include <utility>
#include <vector>

#include "base/posix/clock.h"
#include "base/posix/error.h"

namespace farseal::run {
namespace {

constexpr u64 ms = 1'000'000;
constexpr u64 stops_to_judge_by = 16;
constexpr u64 longest_interval_ns = ms;
constexpr u64 review_every_ns = 5 * ms;
constexpr u64 longest_pin_ns = 200 * ms;  // then the kernel places the thread again
constexpr u64 rest_after_failure_ns = 8 * ms;
constexpr u64 spin_ns = 100'000;

}  // namespace

Placement::Placement()
    : ticks_(posix::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer")) {
  sched_getaffinity(0, sizeof(our_cpus_), &our_cpus_);
}

void Placement::share_core(bool has_pinned_threads) const {
  const timespec period{0, has_pinned_threads ? static_cast<long>(review_every_ns) : 0};
  const itimerspec setting{period, period};
  timerfd_settime(descriptor(), 0, &setting, nullptr);
  sched_setaffinity(0, sizeof(cpu_set_t), has_pinned_threads ? &shared_cpu_ : &our_cpus_);
}

void Placement::note(pid_t tid, u64 now_ns) {
  last_stop_ns_ = now_ns;
  if (const auto thread = pinned_.find(tid); thread != pinned_.end())
    return void(++thread->second.pace.stops);
  Pace& pace = unpinned_[tid];
  if (now_ns < pace.rests_until_ns) return;
  if (pace.stops++ == 0) pace.since_ns = now_ns;
  if (pace.stops <= stops_to_judge_by) return;
  const u64 interval_ns = (now_ns - std::exchange(pace, {}).since_ns) / stops_to_judge_by;
  if (interval_ns < longest_interval_ns && CPU_COUNT(&our_cpus_) > 1) pin(tid, interval_ns, now_ns);
}

void Placement::pin(pid_t tid, u64 interval_ns, u64 now_ns) {
  PinnedThread thread{{}, interval_ns, now_ns, {now_ns}};
  if (sched_getaffinity(tid, sizeof(cpu_set_t), &thread.own_cpus) != 0) return;
  if (pinned_.empty()) {
    int cpu = sched_getcpu();
    for (int other = 0; other < CPU_SETSIZE && !CPU_ISSET(cpu, &thread.own_cpus); ++other) cpu = other;
    CPU_ZERO(&shared_cpu_);
    CPU_SET(cpu, &shared_cpu_);
  }
  cpu_set_t both;
  CPU_AND(&both, &shared_cpu_, &thread.own_cpus);
  if (sched_setaffinity(tid, sizeof(both), &both) != 0) return;
  if (pinned_.empty()) share_core(true);
  pinned_[tid] = thread;
}

int Placement::may_sleep_ms(int most_ms) const {
  if (!pinned_.empty() || most_ms == 0 || posix::monotonic_ns() - last_stop_ns_ > spin_ns) return most_ms;
  if (CPU_COUNT(&our_cpus_) < 2) return most_ms;
  sched_yield();  // polling spares the next stop from having to wake the supervisor
  return 0;
}

void Placement::review() {
  if (u64 ticks = 0; read(descriptor(), &ticks, sizeof(ticks)) < 0) return;
  const u64 now_ns = posix::monotonic_ns();
  std::vector<pid_t> to_release;
  for (auto& [tid, thread] : pinned_) {
    if (now_ns - thread.pace.since_ns < review_every_ns / 2) continue;
    const Pace pace = std::exchange(thread.pace, {now_ns});
    const bool is_slower = now_ns - pace.since_ns > pace.stops * thread.interval_unpinned_ns;
    if (is_slower && pace.since_ns == thread.pinned_ns)
      unpinned_[tid].rests_until_ns = now_ns + rest_after_failure_ns;
    if (is_slower || now_ns - thread.pinned_ns > longest_pin_ns) to_release.push_back(tid);
  }
  for (const pid_t tid : to_release) release(tid, tid);
}

void Placement::release(pid_t tid, pid_t now_called) {
  if (tid != now_called) unpinned_.erase(tid);
  const auto thread = pinned_.extract(tid);
  if (thread.empty()) return;
  // Somebody outside the job may have given the thread another affinity meanwhile.
  if (cpu_set_t now; now_called != 0 && sched_getaffinity(now_called, sizeof(now), &now) == 0 &&
                     CPU_EQUAL(&now, &shared_cpu_))
    sched_setaffinity(now_called, sizeof(cpu_set_t), &thread.mapped().own_cpus);
  if (pinned_.empty()) share_core(false);
}

void Placement::release_all() {
  while (!pinned_.empty()) release(pinned_.begin()->first, pinned_.begin()->first);
  unpinned_.clear();
}

}  // namespace farseal::run
