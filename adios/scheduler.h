// One worker's scheduler, after Adios: it runs unithreads, and while one waits for a page it runs another.
#pragma once

#include "adios/processor.h"
#include "base/linked_queue.h"
#include "dilos/pager.h"

namespace farseal::adios {

class Dispatcher;

enum class FetchPolicy : u32 { yield, busy };

class Scheduler {
 public:
  using Body = void (*)(Unithread&);

  Scheduler(Processor& processor, dilos::Pager& pager, size_t lane, FetchPolicy policy)
      : processor_(processor), pager_(pager), lane_(lane), policy_(policy) {}

  // The unithread is finished when `body` returns or calls finish(). `stack_top` is 16-byte aligned.
  void spawn(Unithread& thread, void* stack_top, Body body);
  // Returns when every unithread has finished.
  void run(Dispatcher& dispatcher);
  // Undoes park().
  void wake(Unithread& thread) { ready_.push_back(thread); }

  // For the running unithread.
  Unithread& current() const { return *current_; }
  void park();
  void yield();
  void wait_until(Condition& condition);
  [[noreturn]] void finish();
  // Returns when the access can be retried. Without `may_yield` it busy-waits whatever the policy.
  void handle_fault(dilos::Fault& fault, bool may_yield);

  // Whether another unithread is ready, or will be without anybody's help.
  bool others_pending() const { return !ready_.empty() || !waiting_.empty(); }

 private:
  static void start(Scheduler* scheduler, Body body);
  void resume(Unithread& thread);
  bool wake_if_satisfied(Unithread& thread);

  Processor& processor_;
  dilos::Pager& pager_;
  size_t lane_;
  FetchPolicy policy_;

  void* own_stack_ = nullptr;
  Unithread* current_ = nullptr;
  LinkedQueue<Unithread> ready_;
  LinkedQueue<Unithread> waiting_;
  size_t live_ = 0;
  size_t yielded_faults_ = 0;
};

}  // namespace farseal::adios
