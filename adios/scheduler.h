// One worker's scheduler, after Adios: it runs unithreads, and while one waits for a page it runs another.
#pragma once

#include "adios/processor.h"
#include "adios/short_waits.h"
#include "base/linked_queue.h"
#include "dilos/pager.h"

namespace farseal::adios {

class Mailbox;

enum class FetchPolicy : u32 { yield, busy };
inline constexpr std::array<const char*, 2> fetch_names{"yield", "busy"};

class Scheduler {
 public:
  using Body = void (*)(Unithread&);

  // This is worker `number` of `workers`, which share the pager.
  Scheduler(Processor& processor, dilos::Pager& pager, FetchPolicy policy, size_t number = 0,
            size_t workers = 1)
      : processor_(processor), pager_(pager), lane_(number), policy_(policy), workers_(workers) {}

  // The unithread is finished when `body` returns or calls finish(). `stack_top` is 16-byte aligned.
  void spawn(Unithread& thread, void* stack_top, Body body);
  // Returns when every unithread has finished. Without a mailbox it serves no requests.
  void run(Mailbox* mailbox);
  // Undoes park().
  void wake(Unithread& thread) { ready_.push_back(thread); }

  // For a host that counts its own unithreads and moves parked ones between workers: spawn() without the
  // wake(), which any worker may call, and one turn of run().
  void prepare(Unithread& thread, void* stack_top, Body body);
  void run_once(Mailbox* mailbox);

  // For the running unithread.
  Unithread& current() const { return *current_; }
  void park();
  void yield();
  // A yield that the unithread did not ask for, because it has run for too long.
  void preempt();
  void wait_until(Condition& condition);
  [[noreturn]] void finish();
  // Returns when the access can be retried. Without `may_yield` it busy-waits whatever the policy. With it,
  // the unithread still keeps the core if its page is about to arrive, or for as long as no other is ready.
  // An access yields at most once for each of its pages.
  void handle_fault(dilos::Fault& fault, bool may_yield);

  size_t lane() const { return lane_; }
  // Whether another unithread is ready, or will be without anybody's help.
  bool others_pending() const { return !ready_.empty() || !waiting_.empty(); }

 private:
  static void start(Scheduler* scheduler, Body body);
  void find_ready_threads(u32 outstanding_fetches);
  bool arrives_soon(dilos::Fault& fault);
  bool arrives_before_other_work(dilos::Fault& fault);
  // One fault may always yield.
  bool has_yielded_enough() const {
    return yielded_faults_ != 0 && yielded_faults_ >= pager_.concurrent_fault_limit(workers_);
  }
  void resume(Unithread& thread);
  bool wake_if_satisfied(Unithread& thread);

  Processor& processor_;
  dilos::Pager& pager_;
  size_t lane_;
  FetchPolicy policy_;
  size_t workers_;

  void* own_stack_ = nullptr;
  Mailbox* mailbox_ = nullptr;  // run_once()'s
  Unithread* current_ = nullptr;
  LinkedQueue<Unithread> ready_;
  LinkedQueue<Unithread> waiting_;
  size_t live_ = 0;
  u64 idle_turns_ = 0;
  size_t yielded_faults_ = 0;
  size_t preempted_ = 0;
  ShortWaits short_waits_;
};

}  // namespace farseal::adios
