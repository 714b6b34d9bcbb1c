#include "unikernel/process/scheduling.h"

#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/shootdown.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/resizing.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/events.h"
#include "unikernel/process/serving.h"
#include "unikernel/process/threads.h"
#include "unikernel/process/timers.h"

namespace farseal::kernel {
namespace {

constexpr u64 time_slice_ns = 10 * ns_per_millisecond;
// A thread that has just woken need not wait for the whole of another's slice.
constexpr u64 short_slice_ns = 2 * ns_per_millisecond;

// The launcher and the console raise no interrupts, so an idle core spins for a while and then naps.
constexpr u64 spin_ns = 500 * ns_per_microsecond;
constexpr u64 spin_while_serving_ns = 100 * ns_per_millisecond;
constexpr u64 nap_ns = ns_per_millisecond;
constexpr u64 longest_nap_ns = 20 * ns_per_millisecond;

class alignas(cache_line_bytes) Core final : public adios::Processor {
 public:
  explicit Core(size_t index)
      : scheduler(*this, pager(), fetch_policy(), index, core_count()), index_(index) {}

  void enter(adios::Unithread& unithread) override;
  void leave(adios::Unithread& unithread) override;
  void poll() override;
  void idle(u64 turns, bool may_sleep) override;

  // From any core.
  void receive(Thread& thread);

  adios::Scheduler scheduler;
  u32 load = 0;  // its threads that are awake; under the kernel lock
  u64 entered_ns = 0;
  size_t renewals = 0;  // of the time slice, since then
  std::atomic<bool> has_woken_thread{false};
  std::atomic<u64> busy_clock{0};  // as Thread::cpu_clock
  std::atomic<u64> switches{0};

 private:
  static adios::FetchPolicy fetch_policy() {
    return shared_block().options.choice<adios::FetchPolicy>("fetch");
  }
  void halt(u64 deadline);

  size_t index_;
  u64 idle_since_ns_ = 0;
  u64 frames_seen_ = 0;
  bool had_traffic_ = false;  // since the core was last idle
  std::atomic<bool> is_polling_{true};
  std::atomic<bool> has_mail_{false};
  SpinLock inbox_lock_;
  LinkedQueue<adios::Unithread> inbox_;
};

std::array<Core*, max_cores> cores;

Core& this_core() { return *cores[core_index()]; }

void Core::enter(adios::Unithread& unithread) {
  auto& thread = static_cast<Thread&>(unithread);
  release_mappings();
  is_polling_.store(false, std::memory_order_relaxed);
  enter_address_space();
  set_trap_frame(&thread.frame());
  write_msr(Msr::fs_base, thread.thread_pointer);
  entered_ns = monotonic_ns();
  renewals = 0;
  thread.has_fetched = false;
  thread.cpu_clock.store(2 * elapsed(cpu_time_ns(thread), entered_ns) + 1, std::memory_order_relaxed);
  busy_clock.store(2 * elapsed(busy_clock.load(std::memory_order_relaxed) / 2, entered_ns) + 1,
                   std::memory_order_relaxed);
  switches.store(switches.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (const u64 slice = time_slice_of(thread); slice < time_slice_ns && entered_ns + slice < alarm_deadline())
    set_alarm(entered_ns + slice);
}

void Core::leave(adios::Unithread& unithread) {
  auto& thread = static_cast<Thread&>(unithread);
  const u64 now = monotonic_ns();
  for (std::atomic<u64>* clock : {&thread.cpu_clock, &busy_clock})
    clock->store(2 * elapsed(clock->load(std::memory_order_relaxed) / 2, now), std::memory_order_relaxed);
  set_trap_frame(nullptr);
  leave_address_space();
  is_polling_.store(true, std::memory_order_relaxed);
  share_mappings();
  if (thread.finished) recycle_stack(thread);
  if (std::exchange(thread.is_moving, false)) cores[thread.core]->receive(thread);
  // Only now may another core wake it.
  if (kernel_lock.is_mine()) kernel_lock.unlock();
}

void Core::poll() {
  let_mappings_change();
  poll_events();
  poll_resize();
  has_woken_thread.store(false, std::memory_order_relaxed);
  if (!has_mail_.load(std::memory_order_relaxed)) return;
  const Locked locked(inbox_lock_);
  has_mail_.store(false, std::memory_order_relaxed);
  while (adios::Unithread* thread = inbox_.pop_front()) scheduler.wake(*thread);
}

void Core::receive(Thread& thread) {
  if (thread.priority.policy == SCHED_OTHER) has_woken_thread.store(true, std::memory_order_relaxed);
  if (index_ == core_index()) return scheduler.wake(thread);
  {
    const Locked locked(inbox_lock_);
    inbox_.push_back(thread);
    has_mail_ = true;
  }
  if (!is_polling_) kick_core(index_);
}

void Core::idle(u64 turns, bool may_sleep) {
  spin(turns);
  if (turns % 64 != 0) return;
  const u64 now = monotonic_ns();
  if (turns == 0 || !may_sleep) idle_since_ns_ = now;
  const u64 idle_ns = now - idle_since_ns_;
  const bool serving = mailbox_of(index_) != nullptr && shared_block().status.serving != 0;
  // The NIC does interrupt. QEMU moves its frames in a thread that may be waiting for this core's place on
  // the host's CPU, so after network traffic a spin would hold back the very frames that it waits for.
  if (turns == 0) {
    const u64 frames = nic_frames();
    had_traffic_ = std::exchange(frames_seen_, frames) != frames;
  }
  const bool awaits_qemu = had_traffic_ && may_sleep && has_launcher() && !serving;
  if (!awaits_qemu && idle_ns < (serving ? spin_while_serving_ns : spin_ns)) return;
  if (serving && !mailbox_of(index_)->close()) return;
  const bool must_look = index_ == 0 || serving || scheduler.others_pending();
  const u64 nap = std::clamp(idle_ns / 64, nap_ns, must_look ? longest_nap_ns : ns_per_second);
  halt(std::min(now + nap, next_event_ns()));
}

void Core::halt(u64 deadline) {
  release_mappings();
  check_for_deadlock();
  is_polling_ = false;
  if (!has_mail_ && arm_network_interrupt()) {
    set_alarm(deadline);
    halt_until_interrupt();
  }
  is_polling_ = true;
  poll_slow_events();
  set_alarm(std::min(monotonic_ns() + time_slice_ns, next_event_ns()));
  share_mappings();
}

bool is_allowed(const Thread& thread, u32 core) { return (thread.allowed_cores >> core & 1) != 0; }

// Its last core wins a tie.
u32 least_loaded_core(const Thread& thread) {
  // Not `is_allowed(...) ? core : other`, whose arms Debian 13's gcc 14.2 swaps when it makes a bit test.
  const u64 last = thread.allowed_cores & (u64{1} << thread.core);
  u32 best = __builtin_ctzll(last != 0 ? last : thread.allowed_cores);
  for (u32 core = 0; core < core_count() && cores[best]->load > 0; ++core) {
    if (is_allowed(thread, core) && cores[core]->load < cores[best]->load) best = core;
  }
  return best;
}

Core& place(Thread& thread) {
  thread.core = least_loaded_core(thread);
  ++cores[thread.core]->load;
  return *cores[thread.core];
}

void move_to_another_core() {
  Thread& thread = current_thread();
  --this_core().load;
  place(thread);
  thread.is_moving = true;
  scheduler().park();
  kernel_lock.lock();
}

// A thread that fetches would yield by itself if it could, so others' faults may go on yielding to it.
void preempt(const Thread& thread) {
  if (thread.has_fetched) return scheduler().yield();
  scheduler().preempt();
}

}  // namespace

void start_scheduling() {
  for (size_t index = 0; index < core_count(); ++index)
    cores[index] = new (heap_allocate(sizeof(Core), true)) Core(index);
}

void run_core() {
  adios::Scheduler& own = scheduler();
  adios::Mailbox* mailbox = mailbox_of(core_index());
  set_alarm(monotonic_ns() + time_slice_ns);
  share_mappings();
  while (true) own.run_once(mailbox);
}

adios::Scheduler& scheduler() { return this_core().scheduler; }
adios::Scheduler& scheduler_of(size_t core) { return cores[core]->scheduler; }
Thread& current_thread() { return static_cast<Thread&>(scheduler().current()); }

u64 time_slice_of(const Thread& thread) {
  constexpr u64 shortest_ns = time_slice_ns / 40;
  constexpr u64 longest_ns = time_slice_ns * 10;
  if (thread.priority.policy == SCHED_IDLE) return shortest_ns;
  u64 slice = time_slice_ns;
  for (int step = 0; step < thread.priority.nice; ++step) slice = slice * 4 / 5;
  for (int step = 0; step > thread.priority.nice; --step) slice = slice * 5 / 4;
  return std::clamp(slice, shortest_ns, longest_ns);
}

CoreActivity activity_of(size_t core) {
  const u64 clock = cores[core]->busy_clock.load(std::memory_order_relaxed);
  return {clock % 2 == 0 ? clock / 2 : elapsed(clock / 2, monotonic_ns()),
          cores[core]->switches.load(std::memory_order_relaxed)};
}

void start_thread(Thread& thread, adios::Scheduler::Body body) {
  Core& core = place(thread);
  core.scheduler.prepare(thread, &thread.frame(), body);
  core.receive(thread);
}

void sleep_as(Thread::State state) {
  current_thread().state = state;
  --this_core().load;
  scheduler().park();
  kernel_lock.lock();
}

void wake(Thread& thread) {
  if (std::exchange(thread.state, Thread::State::awake) != Thread::State::awake)
    place(thread).receive(thread);
}

void alert(Thread& thread) {
  thread.needs_attention = true;
  if (thread.state == Thread::State::awake) kick_core(thread.core);
  if (thread.state == Thread::State::asleep) wake(thread);
}

void yield_core() {
  constexpr u64 long_turn_ns = 100 * ns_per_microsecond;
  if (monotonic_ns() - this_core().entered_ns >= long_turn_ns) {
    preempt(current_thread());
  } else {
    scheduler().yield();
  }
  kernel_lock.lock();
}

void move_if_not_allowed() {
  if (!is_allowed(current_thread(), core_index())) move_to_another_core();
}

void finish_thread() {
  --this_core().load;
  scheduler().finish();
}

void renew_time_slice() {
  Core& core = this_core();
  if (core.renewals++ < dilos::RecentMisses::most_pages) core.entered_ns = monotonic_ns();
}

void after_interrupt() {
  poll_slow_events();
  const Thread& thread = current_thread();
  {
    const KernelLocked locked;
    const u64 now = monotonic_ns();
    const u64 tick_ns =
        std::min(this_core().has_woken_thread ? short_slice_ns : time_slice_ns, time_slice_of(thread));
    set_alarm(std::min(now + tick_ns, next_event_ns()));
    if (this_core().load >= cores[least_loaded_core(thread)]->load + 2) move_to_another_core();
  }
  if (monotonic_ns() - this_core().entered_ns >= time_slice_of(thread)) preempt(thread);
}

void give_way_to_woken_thread() {
  const Core& core = this_core();
  if (!core.has_woken_thread.load(std::memory_order_relaxed)) return;
  const Thread& thread = current_thread();
  if (!thread.is_serving && monotonic_ns() - core.entered_ns >= short_slice_ns) preempt(thread);
}

}  // namespace farseal::kernel
