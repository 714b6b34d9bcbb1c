// farseal_serve() on Linux: one thread runs the scheduler and its unithreads, and the caller watches over it.
#pragma once

#include <atomic>

#include "adios/dispatcher.h"
#include "farseal.h"
#include "launch/shared_block.h"
#include "linux/lender.h"

namespace farseal::linux_host {

class Worker final : public adios::Processor {
 public:
  Worker(dilos::Pager& pager, launch::SharedBlock& block, farseal_handler handler, void* context);

  void serve();

  void enter(adios::Unithread& thread) override;
  void leave(adios::Unithread& thread) override;
  void poll() override {}
  void idle(u64 turns, bool may_sleep) override;

 private:
  struct Server : Lender {
    Worker* worker = nullptr;
  };

  static void answer_requests(adios::Unithread& thread);
  void run();
  void watch(pthread_t worker);

  dilos::Pager& pager_;
  launch::SharedBlock& block_;
  farseal_handler handler_;
  void* context_;
  adios::Scheduler scheduler_;
  adios::Dispatcher dispatcher_;
  std::array<Server, adios::unithreads_per_worker> servers_;

  void* own_thread_pointer_ = nullptr;
  u64 idle_since_ns_ = 0;
  u64 runs_ = 0;
  std::atomic<u64> current_run_{0};  // 0 between unithreads
  std::atomic<pid_t> thread_id_{0};
  std::atomic<u32> finished_{0};
};

}  // namespace farseal::linux_host
