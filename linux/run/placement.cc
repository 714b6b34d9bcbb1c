#include "linux/run/placement.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <utility>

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
// A call that waits for another core loses about as much as this many faults gain from eviction's being
// there.
constexpr u64 faults_per_call = 16;

cpu_set_t only(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  return set;
}

void move(pthread_t thread, const cpu_set_t& cpus) { pthread_setaffinity_np(thread, sizeof(cpus), &cpus); }

}  // namespace

Placement::Placement()
    : ticks_(posix::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer")) {
  sched_getaffinity(0, sizeof(our_cpus_), &our_cpus_);
  supervisors_cpus_ = our_cpus_;
}

void Placement::use_workers(const std::vector<pthread_t>& workers, OnSeat on_seat) {
  const std::lock_guard lock(mutex_);
  unpin_all();
  on_seat_ = std::move(on_seat);
  seats_.clear();
  for (const pthread_t worker : workers) {
    move(worker, our_cpus_);  // it may have been started by a pinned supervisor
    seats_.push_back({worker});
  }
  if (workers.empty()) seats_.push_back({supervisor_});
}

std::optional<size_t> Placement::note_faults(pid_t tid, u64 faults, u64 now_ns) {
  const std::lock_guard lock(mutex_);
  note(tid, faults, 0, now_ns);
  const auto thread = pinned_.find(tid);
  if (thread == pinned_.end() || seats_[thread->second.seat].threads != 1) return std::nullopt;
  return thread->second.seat;
}

void Placement::note_call(pid_t tid, u64 now_ns) {
  const std::lock_guard lock(mutex_);
  note(tid, 1, 1, now_ns);
}

void Placement::note(pid_t tid, u64 stops, u64 calls, u64 now_ns) {
  const auto thread = pinned_.find(tid);
  Pace& pace = thread != pinned_.end() ? thread->second.pace : unpinned_[tid];
  if (now_ns < pace.rests_until_ns) return;
  if (pace.since_ns == 0) return void(pace.since_ns = now_ns);
  pace.stops += stops;
  pace.calls += calls;
  if (thread == pinned_.end() && pace.stops >= stops_to_judge_by) pin(tid, std::exchange(pace, {}), now_ns);
}

void Placement::pin(pid_t tid, const Pace& pace, u64 now_ns) {
  const u64 interval_ns = (now_ns - std::min(now_ns, pace.since_ns)) / pace.stops;
  if (interval_ns >= longest_interval_ns || core_count() < 2) return;
  const size_t number = std::ranges::min_element(seats_, {}, &Seat::threads) - seats_.begin();
  Seat& seat = seats_[number];
  PinnedThread thread{{}, number, interval_ns, now_ns, {now_ns}, pace.calls * faults_per_call > pace.stops};
  if (sched_getaffinity(tid, sizeof(cpu_set_t), &thread.own_cpus) != 0) return;
  const int cpu = seat.threads != 0 ? seat.cpu : free_cpu(thread.own_cpus);
  if (cpu < 0 || !CPU_ISSET(cpu, &thread.own_cpus)) return;
  if (const cpu_set_t shared = only(cpu); sched_setaffinity(tid, sizeof(shared), &shared) != 0) return;
  pinned_[tid] = thread;
  if (seat.threads++ == 0) {
    seat.cpu = cpu;
    if (on_seat_) move(seat.server, only(cpu));
    if (on_seat_) on_seat_(number, true);
  }
  place_supervisor();
}

// The caller's own, if that will do. Returns -1 if none will.
int Placement::free_cpu(const cpu_set_t& allowed) const {
  for (int tried = 0, first = std::max(sched_getcpu(), 0); tried < CPU_SETSIZE; ++tried) {
    const int cpu = (first + tried) % CPU_SETSIZE;
    if (CPU_ISSET(cpu, &allowed) && CPU_ISSET(cpu, &our_cpus_) &&
        std::ranges::count(seats_, cpu, &Seat::cpu) == 0)
      return cpu;
  }
  return -1;
}

// The supervisor joins a thread that it serves itself. Otherwise it evicts, and keeps out of the workers'
// way.
void Placement::place_supervisor() {
  if ((pinned_count_.exchange(pinned_.size()) == 0) != pinned_.empty()) {
    const timespec period{0, pinned_.empty() ? 0 : static_cast<long>(review_every_ns)};
    const itimerspec setting{period, period};
    timerfd_settime(descriptor(), 0, &setting, nullptr);
  }
  cpu_set_t cpus = our_cpus_;
  for (const Seat& seat : seats_) {
    if (seat.threads != 0) CPU_CLR(seat.cpu, &cpus);
  }
  if (CPU_COUNT(&cpus) == 0) cpus = our_cpus_;
  const auto served = std::ranges::find_if(
      pinned_, [this](const auto& each) { return !on_seat_ || each.second.needs_supervisor; });
  if (served != pinned_.end()) cpus = only(seats_[served->second.seat].cpu);
  if (!CPU_EQUAL(&cpus, &supervisors_cpus_)) move(supervisor_, supervisors_cpus_ = cpus);
}

void Placement::review() {
  if (u64 ticks = 0; read(descriptor(), &ticks, sizeof(ticks)) < 0) return;
  const std::lock_guard lock(mutex_);
  const u64 now_ns = posix::monotonic_ns();
  std::vector<pid_t> to_release;
  for (auto& [tid, thread] : pinned_) {
    if (now_ns - thread.pace.since_ns < review_every_ns / 2) continue;
    const Pace pace = std::exchange(thread.pace, {now_ns});
    thread.needs_supervisor = pace.calls * faults_per_call > pace.stops;
    const bool is_slower = now_ns - pace.since_ns > pace.stops * thread.interval_unpinned_ns;
    if (is_slower && pace.since_ns == thread.pinned_ns)
      unpinned_[tid].rests_until_ns = now_ns + rest_after_failure_ns;
    if (is_slower || now_ns - thread.pinned_ns > longest_pin_ns) to_release.push_back(tid);
  }
  for (const pid_t tid : to_release) unpin(tid, tid);
  place_supervisor();
}

void Placement::release(pid_t tid, pid_t now_called) {
  const std::lock_guard lock(mutex_);
  if (tid != now_called) unpinned_.erase(tid);
  if (!pinned_.contains(tid)) return;
  unpin(tid, now_called);
  place_supervisor();
}

void Placement::release_all() {
  const std::lock_guard lock(mutex_);
  unpin_all();
}

void Placement::unpin(pid_t tid, pid_t now_called) {
  const PinnedThread thread = pinned_.extract(tid).mapped();
  Seat& seat = seats_[thread.seat];
  // Somebody outside the job may have given the thread another affinity meanwhile.
  const cpu_set_t shared = only(seat.cpu);
  if (cpu_set_t now;
      now_called != 0 && sched_getaffinity(now_called, sizeof(now), &now) == 0 && CPU_EQUAL(&now, &shared))
    sched_setaffinity(now_called, sizeof(cpu_set_t), &thread.own_cpus);
  if (--seat.threads != 0) return;
  seat.cpu = -1;
  if (on_seat_) move(seat.server, our_cpus_);
  if (on_seat_) on_seat_(thread.seat, false);
}

void Placement::unpin_all() {
  while (!pinned_.empty()) unpin(pinned_.begin()->first, pinned_.begin()->first);
  unpinned_.clear();
  place_supervisor();
}

}  // namespace farseal::run
