#include "linux/worker.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "linux/chained_signal.h"
#include "linux/stop.h"
#include "linux/thread_state.h"
#include "posix/clock.h"
#include "posix/descriptor.h"
#include "posix/threads.h"

namespace farseal::linux_host {
namespace {

constexpr u64 watchdog_period_ns = 10'000'000;
constexpr u64 spin_before_sleep_ns = 50'000'000;
constexpr u64 turns_per_yield = 2048;

// A unithread has its own stack and thread-local storage, so this is as safe as preempting a thread.
void on_preempt_signal(int /*number*/, siginfo_t* info, void* context) {
  ThreadState& thread = this_thread;
  if (info->si_code != SI_QUEUE || info->si_value.sival_ptr != &preempt_signal) {
    return preempt_signal.pass_on(info, context);
  }
  if (!thread.in_handler) return;
  thread.in_handler = false;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  thread.scheduler_pager->counters().preemptions.add();
  thread.scheduler->yield();
  thread.in_handler = true;
}

// These fail with EINTR after a signal, where other calls start again.
bool is_in_unrestartable_call(pid_t thread) {
  const posix::Descriptor file(
      open(Text("/proc/self/task/", thread, "/syscall").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 16> line{};
  if (read(file.get(), line.data(), line.size() - 1) <= 0) return false;
  constexpr std::array calls{SYS_nanosleep, SYS_clock_nanosleep, SYS_poll,       SYS_ppoll,
                             SYS_select,    SYS_pselect6,        SYS_epoll_wait, SYS_epoll_pwait};
  return std::find(calls.begin(), calls.end(), std::strtol(line.data(), nullptr, 10)) != calls.end();
}

}  // namespace

Worker::Worker(dilos::Pager& pager, launch::SharedBlock& block, farseal_handler handler, void* context)
    : pager_(pager),
      block_(block),
      handler_(handler),
      context_(context),
      scheduler_(*this, pager, 0, block.paging.fetch),
      dispatcher_(scheduler_, {block.device.requests, block.device.replies, block.status.finish_requested},
                  pager.counters()) {}

void Worker::serve() {
  preempt_signal.take(on_preempt_signal);
  std::thread worker = posix::start_quiet_thread("farseal-worker", [this] { run(); });
  watch(worker.native_handle());
  worker.join();
}

void Worker::run() {
  own_thread_pointer_ = current_thread_pointer();
  thread_id_ = gettid();
  sigset_t preemption;
  sigemptyset(&preemption);
  sigaddset(&preemption, SIGURG);
  pthread_sigmask(SIG_UNBLOCK, &preemption, nullptr);

  for (Server& server : servers_) {
    server.worker = this;
    scheduler_.spawn(server, server.stack_top(), answer_requests);
  }
  block_.status.serving = 1;
  scheduler_.run(dispatcher_);
  finished_ = 1;
  posix::futex_wake(finished_);
}

void Worker::answer_requests(adios::Unithread& thread) {
  Worker& worker = *static_cast<Server&>(thread).worker;
  this_thread.scheduler = &worker.scheduler_;
  this_thread.scheduler_pager = &worker.pager_;
  adios::Packet request;
  adios::Packet reply;
  while (worker.dispatcher_.take(request)) {
    this_thread.in_handler = true;
    reply.size = worker.handler_(worker.context_, request.data.data(), request.size, reply.data.data());
    this_thread.in_handler = false;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (reply.size > reply.data.size()) stop_program(adios::oversized_reply(reply.size));
    if (reply.size > 0) worker.dispatcher_.reply(std::span(reply.data).first(reply.size));
  }
  // The storage goes back to its pthread, whose destructors may fault.
  this_thread.scheduler = nullptr;
  this_thread.scheduler_pager = nullptr;
}

// A unithread may be waiting for a suspended one in a way that we cannot see: a hand-made spin lock, the C
// library's own locks, a condition variable. Preempting a run that lasts a whole period lets the other
// finish.
void Worker::watch(pthread_t worker) {
  for (u64 seen = 0; finished_ == 0;) {
    posix::futex_wait(finished_, 0, watchdog_period_ns);
    const u64 run = current_run_.load(std::memory_order_relaxed);
    if (run != 0 && run == seen && !is_in_unrestartable_call(thread_id_)) {
      pthread_sigqueue(worker, SIGURG, {.sival_ptr = &preempt_signal});
    }
    seen = run;
  }
}

void Worker::enter(adios::Unithread& thread) {
  current_run_.store(++runs_, std::memory_order_relaxed);
  set_thread_pointer(static_cast<Server&>(thread).thread_pointer());
}

void Worker::leave(adios::Unithread& /*thread*/) {
  set_thread_pointer(own_thread_pointer_);
  current_run_.store(0, std::memory_order_relaxed);
}

void Worker::idle(u64 turns, bool may_sleep) {
  if (turns % turns_per_yield != turns_per_yield - 1) return;
  const u64 now = posix::monotonic_ns();
  if (turns < turns_per_yield) idle_since_ns_ = now;
  if (!may_sleep || now - idle_since_ns_ < spin_before_sleep_ns) {
    sched_yield();
    return;
  }
  block_.device.server_asleep = 1;
  if (!dispatcher_.has_work()) posix::futex_wait(block_.device.server_asleep, 1);
  block_.device.server_asleep = 0;
}

}  // namespace farseal::linux_host
