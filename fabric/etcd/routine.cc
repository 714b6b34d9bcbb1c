#include "fabric/etcd/routine.h"

#include "base/posix/clock.h"
#include "base/posix/threads.h"
#include "fabric/etcd/refusal.h"

namespace farseal::pool {
namespace {

// Checking a password costs etcd tens of milliseconds.
constexpr u64 pause_after_refusal_ns = 2'000'000'000;

}  // namespace

Routine::Routine(std::string pool_label, Etcd& etcd, Timing timing, std::function<void()> step, Log writer)
    : pool_label_(std::move(pool_label)),
      etcd_(etcd),
      step_(std::move(step)),
      log_(writer),
      thread_(posix::start_quiet_thread("farseal-pool", [this, timing] {
        make_first_contact(timing.first_timeout_ns);
        repeat(timing.period_ns);
      })) {}

Routine::~Routine() {
  stopping_.raise();
  wake_.raise();
  thread_.join();
  etcd_.limit_calls(posix::forever, nullptr);
}

Contact Routine::first_contact() const {
  const std::lock_guard lock(mutex_);
  if (has_succeeded_ || !failure_) return {.is_awaited = false};
  return {is_starting_, (failure_->is_refusal ? "cannot use the pool " : "cannot reach the pool ") +
                            pool_label_ + ": " + failure_->cause};
}

void Routine::await_first_contact() const {
  while (!started_.wait(pause_after_refusal_ns)) {
  }
  if (const Contact contact = first_contact(); !contact.trouble.empty()) posix::fail(contact.trouble);
}

void Routine::carry_on() {
  const std::lock_guard lock(mutex_);
  is_carrying_on_ = true;
  logged_ = failure_;
  if (failure_) log("warning: starting without the pool ", pool_label_, ": ", failure_->cause);
}

std::optional<Routine::Failure> Routine::take_step() {
  std::optional<Failure> failure;
  try {
    step_();
  } catch (const Refusal& error) {
    failure = {error.what(), true};
  } catch (const std::exception& error) {
    failure = {error.what(), false};
  }
  if (stopping_.wait(0)) return failure;

  const std::lock_guard lock(mutex_);
  failure_ = failure;
  const bool had_succeeded = std::exchange(has_succeeded_, has_succeeded_ || !failure);
  if (!is_carrying_on_) return failure;
  if (!failure) {
    if (logged_) log("the pool ", pool_label_, had_succeeded ? " is back" : " has answered");
  } else if (!logged_) {
    log("lost the pool ", pool_label_, ", and going on without it: ", failure->cause);
  } else if (failure->is_refusal && !logged_->is_refusal) {
    log("warning: cannot use the pool ", pool_label_, ": ", failure->cause);
  } else {
    return failure;
  }
  logged_ = failure;
  return failure;
}

// Retries until the timeout, because etcd may itself be starting, or electing a leader.
void Routine::make_first_contact(u64 timeout_ns) {
  constexpr u64 pause_ns = 100'000'000;
  const u64 start_ns = posix::monotonic_ns();
  const auto left_ns = [&] { return timeout_ns - std::min(timeout_ns, posix::monotonic_ns() - start_ns); };
  do {
    etcd_.limit_calls(left_ns(), &stopping_);
    const std::optional<Failure> failure = take_step();
    // An attempt with next to no time would hide the real cause behind a timeout.
    if (!failure || failure->is_refusal || left_ns() < 3 * pause_ns) break;
  } while (!stopping_.wait(pause_ns));
  const std::lock_guard lock(mutex_);
  is_starting_ = false;
  started_.raise();
}

void Routine::repeat(u64 period_ns) {
  etcd_.limit_calls(posix::forever, &stopping_);
  for (u64 pause_ns = period_ns;;) {
    wake_.wait_and_lower(pause_ns);
    if (stopping_.wait(0)) return;
    const std::optional<Failure> failure = take_step();
    pause_ns = failure && failure->is_refusal ? pause_after_refusal_ns : period_ns;
  }
}

}  // namespace farseal::pool
