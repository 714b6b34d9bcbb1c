// farseal_serve() on Linux: each worker is a thread that runs a scheduler and its unithreads.
#pragma once

#include <atomic>

#include "adios/dispatcher.h"
#include "farseal.h"
#include "launch/shared_block.h"
#include "linux/idle_wait.h"
#include "linux/lender.h"

namespace farseal::linux_host {

struct Service {
  dilos::Pager& pager;
  launch::SharedBlock& block;
  farseal_handler handler;
  void* context;
};

// The calling thread is the workers' watchdog. Throws if they cannot be started.
void run_workers(Platform& platform, const Service& service);

class Worker final : public adios::Processor {
 public:
  Worker(const Service& service, adios::Dispatcher& dispatcher, size_t number);

  void run();
  // Call once a watchdog period, while run() is on `thread`.
  void preempt_if_stuck(pthread_t thread);

  void enter(adios::Unithread& thread) override;
  void leave(adios::Unithread& thread) override;
  void poll() override {}
  void idle(u64 turns, bool may_sleep) override {
    idle_wait_.idle(turns, may_sleep && !scheduler_.others_pending());
  }

 private:
  struct Server : Lender {
    Worker* worker = nullptr;
  };

  static void answer_requests(adios::Unithread& thread);

  const Service& service_;
  adios::Scheduler scheduler_;
  adios::Mailbox mailbox_;
  IdleWait idle_wait_;
  std::array<Server, adios::unithreads_per_worker> servers_;

  void* own_thread_pointer_ = nullptr;
  u64 signal_mask_ = 0;
  u64 runs_ = 0;
  std::atomic<u64> current_run_{0};  // 0 between unithreads, and odd if others are suspended
  std::atomic<pid_t> thread_id_{0};
  u64 run_last_seen_ = 0;  // the watchdog's
  u64 periods_stuck_ = 0;
};

}  // namespace farseal::linux_host
