#include "loadgen/native/udp_runner.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>

#include "base/posix/threads.h"

namespace farseal::loadgen {
namespace {

// A server on this machine may be waiting for our core.
constexpr u64 share_core_after_ns = 20'000;
// Waking takes tens of microseconds, so the last stretch before a send is spent awake.
constexpr u64 wake_early_ns = 200'000;
constexpr u64 longest_sleep_ns = 2'000'000;

}  // namespace

UdpRunner::UdpRunner(std::unique_ptr<NetworkPort> port, LoadLoop& loop)
    : loop_(loop), port_(std::move(port)) {
  thread_ = posix::start_quiet_thread("farseal-load", [this] {
    try {
      run();
    } catch (const std::exception& error) {
      failure_ = error.what();
      failed_ = true;
    }
  });
}

u64 UdpRunner::stop() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
  return port_->refusals();
}

void UdpRunner::run() {
  prctl(PR_SET_TIMERSLACK, 1);
  u64 last_busy_ns = 0;
  while (!loop_.finished() && !stopping_.load(std::memory_order_relaxed)) {
    port_->collect();
    const bool busy = loop_.advance(*port_, NetworkPort::batch_size);
    port_->flush();
    if (busy) {
      last_busy_ns = port_->now_ns();
    } else {
      idle(port_->now_ns() - last_busy_ns);
    }
  }
  port_->finish();
}

void UdpRunner::idle(u64 idle_ns) {
  if (idle_ns < share_core_after_ns) return;
  const u64 wake_ns = port_->now_ns() + wake_early_ns;
  const u64 next_ns = loop_.next_send_ns();
  if (next_ns <= wake_ns || port_->has_unsent()) {
    sched_yield();
    return;
  }
  const timespec timeout{.tv_sec = 0,
                         .tv_nsec = static_cast<long>(std::min(next_ns - wake_ns, longest_sleep_ns))};
  pollfd replies{.fd = port_->descriptor(), .events = POLLIN, .revents = 0};
  ppoll(&replies, 1, &timeout, nullptr);
}

}  // namespace farseal::loadgen
