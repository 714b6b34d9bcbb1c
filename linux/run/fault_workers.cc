#include "linux/run/fault_workers.h"

#include <sys/epoll.h>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/threads.h"
#include "linux/stop.h"

namespace farseal::run {
namespace {

constexpr u64 yields_before_sleeping = 2;
constexpr u64 spin_ns = 50'000;
constexpr size_t messages_that_need_help = 3;
constexpr int idle_ms_before_leaving = 2;
constexpr u64 waits_per_yield = 16;

}  // namespace

FaultWorkers::FaultWorkers(const FaultContext& context, size_t count, Doorbell& supervisors_bell)
    : context_(context), supervisors_bell_(supervisors_bell) {
  while (workers_.size() < count) workers_.emplace_back(*this, workers_.size());
}

// An epoll that is always ready ends the sleep of any worker that waits for a fault.
FaultWorkers::~FaultWorkers() {
  pause();
  is_closing_ = true;
  closing_bell_.ring();
  epoll_event event{EPOLLIN, {}};
  epoll_ctl(context_.spaces, EPOLL_CTL_ADD, closing_bell_.descriptor(), &event);
  resume();
  for (Worker& worker : workers_) worker.call();
  for (Worker& worker : workers_) worker.thread.join();
}

void FaultWorkers::pause() {
  if (state_ != running) return;
  state_ = paused;
  context_.host.is_reclaiming = false;
  for (Worker& worker : workers_) const std::lock_guard has_ended_its_turn(worker.at_work);
}

bool FaultWorkers::resume() {
  if (state_ == running) return false;
  context_.host.is_reclaiming = context_.host.changing.pages() == 0;
  if (state_.exchange(running) == paused_with_sleepers) posix::futex_wake(state_);
  return true;
}

void FaultWorkers::take_seats() {
  std::vector<pthread_t> threads;
  threads.reserve(workers_.size());
  for (Worker& worker : workers_) threads.push_back(worker.thread.native_handle());
  context_.placement.use_workers(threads, [this](size_t number, bool is_taken) {
    Worker& worker = workers_[number];
    worker.has_seat = is_taken;
    if (is_taken) worker.call();
  });
}

void FaultWorkers::hand_over(FaultQueue& heir) {
  for (Worker& worker : workers_) {
    worker.take_mail(false);
    worker.queue.hand_over(heir);
    worker.is_waiting = false;
  }
}

std::vector<FaultRequest> FaultWorkers::take_unusual() {
  const std::lock_guard lock(unusual_mutex_);
  return std::exchange(unusual_, {});
}

bool FaultWorkers::is_any_waiting() const {
  return std::ranges::any_of(workers_, [](const Worker& worker) { return worker.is_waiting.load(); });
}

FaultWorkers::Worker::Worker(FaultWorkers& team, size_t number)
    : queue(team.context_, number + 1, *this), is_on_duty(number == 0 ? 1 : 0), team_(team), number_(number) {
  thread = posix::start_quiet_thread("farseal-faults", [this] {
    try {
      run();
    } catch (const std::exception& error) {
      linux_host::stop_program(Text(error.what()));
    }
  });
}

void FaultWorkers::Worker::call() {
  if (is_on_duty == 0 && is_on_duty.exchange(1) == 0) posix::futex_wake(is_on_duty);
}

void FaultWorkers::Worker::run() {
  bool has_slept = true;
  for (u64 idle_turns = 0, waits = 0; !team_.is_closing_;) {
    const Turn turn = take_turn(std::exchange(has_slept, false));
    idle_turns = turn == Turn::idle ? idle_turns + 1 : 0;
    waits = turn == Turn::waited ? waits + 1 : 0;
    if (turn == Turn::paused) {
      u32 seen = paused;
      team_.state_.compare_exchange_strong(seen, paused_with_sleepers);
      posix::futex_wait(team_.state_, paused_with_sleepers);
      has_slept = true;
    } else if (turn == Turn::waited) {
      if (!transfer_wait_.wait(team_.context_.pager, {number_ + 1, false, team_.context_.spaces},
                               waits - 1) &&
          waits % waits_per_yield == 0)
        sched_yield();
    } else if (turn == Turn::served) {
      continue;
    } else if (should_poll(idle_turns)) {
      sched_yield();
    } else if (close_inbox()) {
      sleep();
      has_slept = true;
    }
  }
}

// A worker that shares its core with the faulting thread has usually let that thread run by waking it. If
// not, a yield does. Otherwise polling spares the next fault from having to wake a worker, perhaps on another
// core.
bool FaultWorkers::Worker::should_poll(u64 idle_turns) {
  if (has_seat && team_.context_.placement.pinned_threads() == 1) return idle_turns <= yields_before_sleeping;
  const u64 now_ns = posix::monotonic_ns();
  if (idle_turns == 1) idle_since_ns_ = now_ns;
  return now_ns - idle_since_ns_ < spin_ns;
}

// All workers read the same descriptors, and waking a thread on another core costs more than passing its
// fault.
bool FaultWorkers::Worker::pass_on(const FaultRequest& request, size_t worker) {
  if (worker == number_) return false;
  Worker& other = team_.workers_[worker];
  const std::lock_guard lock(other.inbox_mutex_);
  if (!other.is_inbox_open_) return false;
  other.inbox_.push_back(request);
  other.has_mail_ = true;
  return true;
}

void FaultWorkers::Worker::take_mail(bool opens_inbox) {
  const std::lock_guard lock(inbox_mutex_);
  for (const FaultRequest& request : inbox_) queue.add(request);
  inbox_.clear();
  has_mail_ = false;
  is_inbox_open_ |= opens_inbox;
}

bool FaultWorkers::Worker::close_inbox() {
  const std::lock_guard lock(inbox_mutex_);
  is_inbox_open_ = !inbox_.empty();
  return inbox_.empty();
}

FaultWorkers::Worker::Turn FaultWorkers::Worker::take_turn(bool has_slept) {
  const std::lock_guard lock(at_work);
  if (team_.state_ != running || team_.is_closing_) return Turn::paused;
  const bool had_mail = has_mail_;
  if (had_mail || has_slept) take_mail(true);
  const size_t messages = has_slept ? queue.read_ready() : had_mail ? 0 : queue.read_likely();
  if (messages >= messages_that_need_help && number_ + 1 < team_.workers_.size())
    team_.workers_[number_ + 1].call();
  team_.context_.starvation_guard.review();
  const bool has_served = queue.serve();
  const bool is_fetching = team_.context_.pager.finish_prefetches(number_ + 1);
  if (is_waiting != (!has_served && !queue.is_idle())) is_waiting = !is_waiting;
  if (!queue.is_idle() || (is_fetching && !has_served)) return Turn::waited;
  return has_served ? Turn::served : Turn::idle;
}

// Each fault wakes a worker that sleeps here, even if another takes it. So those that are not needed leave.
void FaultWorkers::Worker::sleep() {
  epoll_event ready{};
  const bool may_leave = number_ != 0 && !has_seat;
  const u64 last_ns = queue.last_fault_ns();
  if (!may_leave || posix::monotonic_ns() - last_ns < u64{idle_ms_before_leaving} * 1'000'000) {
    epoll_wait(team_.context_.spaces, &ready, 1, number_ == 0 ? -1 : idle_ms_before_leaving);
    return;
  }
  is_on_duty = 0;
  while (is_on_duty == 0 && !has_seat && !team_.is_closing_) posix::futex_wait(is_on_duty, 0);
}

// The workers are paused during a fork, and for as long as any space has its removals reported.
void FaultWorkers::Worker::on_event(Space& /*space*/, const uffd_msg& /*message*/) {
  posix::fail("a fork could not be followed");
}

void FaultWorkers::Worker::on_unusual(const FaultRequest& request) {
  const std::lock_guard lock(team_.unusual_mutex_);
  team_.unusual_.push_back(request);
  team_.supervisors_bell_.ring();
}

}  // namespace farseal::run
