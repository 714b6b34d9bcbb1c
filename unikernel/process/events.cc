#include "unikernel/process/events.h"

#include "unikernel/files/streams.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/net/internet_socket.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/futex.h"
#include "unikernel/process/interval_timers.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/load.h"
#include "unikernel/process/serving.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/threads.h"
#include "unikernel/process/timers.h"
#include "unikernel/shares/host_call.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constinit std::atomic<u32> all_signals_seen;
std::array<u32, sizeof(launch::GuestFacts::signals) / sizeof(u32)> signals_seen;

bool launcher_has_signals() {
  return shared_block().guest.all_signals.load(std::memory_order_acquire) !=
         all_signals_seen.load(std::memory_order_relaxed);
}

void take_launchers_signals() {
  const launch::GuestFacts& guest = shared_block().guest;
  all_signals_seen = guest.all_signals.load();
  for (size_t number = 1; number < signals_seen.size(); ++number) {
    const u32 count = guest.signals[number];
    if (std::exchange(signals_seen[number], count) != count) send_from_outside(static_cast<int>(number));
  }
}

bool timer_is_due() {
  const u64 deadline = next_timer_ns();
  return deadline != never && deadline <= monotonic_ns();
}

bool has_events() {
  return network_has_news() || streams_have_news() || host_calls_have_news() || launcher_has_signals() ||
         timer_is_due();
}

void handle_events() {
  refresh_internet_sockets();
  if (streams_have_news()) refresh_streams();
  if (host_calls_have_news()) wake_host_callers();
  if (launcher_has_signals()) take_launchers_signals();
  if (timer_is_due()) expire_timers();
}

}  // namespace

void poll_events() {
  poll_network();
  run_fibers();
  poll_request_port();
  if (!has_events() || !kernel_lock.try_lock()) return;
  handle_events();
  kernel_lock.unlock();
}

void poll_slow_events() {
  poll_network();
  run_fibers();
  const KernelLocked locked;
  poll_console();
  charge_cpu_timers();
  enforce_cpu_limit();
  sample_load();
  handle_events();
}

u64 next_event_ns() { return std::min({next_timer_ns(), next_network_ns(), next_fiber_ns()}); }

void check_for_deadlock() {
  const KernelLocked locked;
  if (endless_futex_waits() == all_threads().size() && next_timer_ns() == never && !handles_outside_signals())
    stop(Text("deadlock: every thread of the program is waiting for another"));
}

}  // namespace farseal::kernel
