#include "linux/worker.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <deque>
#include <vector>

#include "base/posix/descriptor.h"
#include "base/posix/threads.h"
#include "linux/chained_signal.h"
#include "linux/stop.h"
#include "linux/thread_state.h"

namespace farseal::linux_host {
namespace {

constexpr u64 watchdog_period_ns = 10'000'000;
constexpr u64 periods_before_interrupting = 20;  // a call that will then fail with EINTR

// A unithread has its own stack and thread-local storage, so this is as safe as preempting a thread.
void on_preempt_signal(int /*number*/, siginfo_t* info, void* context) {
  ThreadState& thread = this_thread;
  if (info->si_code != SI_QUEUE || info->si_value.sival_ptr != &preempt_signal) {
    return preempt_signal.pass_on(info, context);
  }
  if (!thread.in_handler || room_on_alternate_stack(context)) return;
  thread.in_handler = false;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  thread.scheduler->preempt();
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

void run_workers(Platform& platform, const Service& service) {
  launch::SharedBlock& block = service.block;
  adios::Dispatcher dispatcher(platform, block.packet_queues(), block.options.number("shed-after"),
                               block.status.counters);
  std::deque<Worker> workers;
  while (workers.size() < block.options.number("workers"))
    workers.emplace_back(service, dispatcher, workers.size());
  preempt_signal.take(on_preempt_signal);

  std::atomic<u32> running{static_cast<u32>(workers.size())};
  std::vector<std::thread> threads;
  try {
    for (Worker& worker : workers) {
      threads.push_back(posix::start_quiet_thread("farseal-worker", [&] {
        worker.run();
        --running;
        posix::futex_wake(running);
      }));
    }
  } catch (const std::exception& error) {
    stop_program(Text("cannot start a worker: ", error.what()));  // the others may have taken requests
  }
  block.status.serving = 1;
  for (u32 left = running; left != 0; left = running) {
    posix::futex_wait(running, left, watchdog_period_ns);
    for (size_t index = 0; index < workers.size(); ++index)
      workers[index].preempt_if_stuck(threads[index].native_handle());
  }
  for (std::thread& thread : threads) thread.join();
}

Worker::Worker(const Service& service, adios::Dispatcher& dispatcher, size_t number)
    : service_(service),
      scheduler_(*this, service.pager, service.block.options.choice<adios::FetchPolicy>("fetch"), number,
                 service.block.options.number("workers")),
      mailbox_(scheduler_, dispatcher),
      idle_wait_(service.block.device, mailbox_) {}

void Worker::run() {
  own_thread_pointer_ = current_thread_pointer();
  thread_id_ = gettid();
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGURG);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  pthread_sigmask(SIG_BLOCK, nullptr, &signals);
  signal_mask_ = signals.__val[0];

  for (Server& server : servers_) {
    server.worker = this;
    scheduler_.spawn(server, server.stack_top(), answer_requests);
  }
  scheduler_.run(&mailbox_);
}

void Worker::answer_requests(adios::Unithread& thread) {
  Worker& worker = *static_cast<Server&>(thread).worker;
  this_thread.scheduler = &worker.scheduler_;
  this_thread.scheduler_pager = &worker.service_.pager;
  this_thread.workers_signal_mask = worker.signal_mask_;
  adios::Packet request;
  adios::Packet reply;
  while (worker.mailbox_.take(request)) {
    this_thread.in_handler = true;
    const size_t bytes = worker.service_.handler(worker.service_.context, request.data.data(),
                                                 request.header.size, reply.data.data());
    this_thread.in_handler = false;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (bytes > reply.data.size()) stop_program(adios::oversized_reply(bytes));
    reply.header = {bytes, request.header.tag};
    if (bytes > 0) worker.mailbox_.reply(reply);
  }
  // The storage goes back to its pthread, whose destructors may fault.
  this_thread.scheduler = nullptr;
  this_thread.scheduler_pager = nullptr;
}

// A unithread may be waiting for a suspended one in a way that we cannot see: a hand-made spin lock, the C
// library's own locks, a condition variable. Preempting a run that lasts a whole period lets the other
// finish.
void Worker::preempt_if_stuck(pthread_t thread) {
  const u64 run = current_run_.load(std::memory_order_relaxed);
  periods_stuck_ = std::exchange(run_last_seen_, run) == run && run != 0 ? periods_stuck_ + 1 : 0;
  if (periods_stuck_ == 0) return;
  const bool blocks_others = run % 2 == 1 && periods_stuck_ >= periods_before_interrupting;
  if (blocks_others || !is_in_unrestartable_call(thread_id_))
    pthread_sigqueue(thread, SIGURG, {.sival_ptr = &preempt_signal});
}

void Worker::enter(adios::Unithread& thread) {
  current_run_.store(2 * ++runs_ + (scheduler_.others_pending() ? 1 : 0), std::memory_order_relaxed);
  set_thread_pointer(static_cast<Server&>(thread).thread_pointer());
}

void Worker::leave(adios::Unithread& /*thread*/) {
  set_thread_pointer(own_thread_pointer_);
  current_run_.store(0, std::memory_order_relaxed);
}

}  // namespace farseal::linux_host
