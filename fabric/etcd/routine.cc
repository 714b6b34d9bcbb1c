#include "fabric/etcd/routine.h"

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::pool {

Routine::Routine(std::string pool_url, Etcd& etcd, Timing timing, std::function<void()> step)
    : pool_url_(std::move(pool_url)), etcd_(etcd), step_(std::move(step)) {
  succeed_once(timing.first_timeout_ns);
  etcd_.limit_calls(posix::forever, &stopping_);
  thread_ = posix::start_quiet_thread("farseal-pool", [this, timing] { repeat(timing.period_ns); });
}

Routine::~Routine() {
  stopping_.raise();
  wake_.raise();
  thread_.join();
  etcd_.limit_calls(posix::forever, nullptr);
}

std::optional<std::string> Routine::failure_of_step() {
  try {
    step_();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

// Retries until the timeout, because etcd may itself be starting, or electing a leader.
void Routine::succeed_once(u64 timeout_ns) {
  constexpr u64 pause_ns = 100'000'000;
  const u64 start_ns = posix::monotonic_ns();
  const auto left_ns = [&] { return timeout_ns - std::min(timeout_ns, posix::monotonic_ns() - start_ns); };
  while (true) {
    etcd_.limit_calls(left_ns(), nullptr);
    const std::optional<std::string> failure = failure_of_step();
    if (!failure) return;
    // An attempt with next to no time would hide the real cause behind a timeout.
    if (left_ns() < 3 * pause_ns) posix::fail("cannot reach the pool ", pool_url_, ": ", *failure);
    stopping_.wait(pause_ns);
  }
}

void Routine::repeat(u64 period_ns) {
  bool in_outage = false;
  while (true) {
    wake_.wait_and_lower(period_ns);
    if (stopping_.wait(0)) return;
    const std::optional<std::string> failure = failure_of_step();
    if (stopping_.wait(0)) return;
    if (failure && !in_outage)
      posix::log("lost the pool ", pool_url_, ", and going on without it: ", *failure);
    if (!failure && in_outage) posix::log("the pool ", pool_url_, " is back");
    in_outage = failure.has_value();
  }
}

}  // namespace farseal::pool
