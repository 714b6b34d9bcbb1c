#include "adios/scheduler.h"

#include "adios/mailbox.h"
#include "adios/stack_switch.h"

namespace farseal::adios {
namespace {

class PageArrived final : public Condition {
 public:
  PageArrived(dilos::Pager& pager, dilos::Fault& fault) : pager_(pager), fault_(fault) {}
  bool holds() override { return is_starving() || pager_.advance(fault_); }

 private:
  // Others have evicted the page between two looks, or have taken every free frame for a whole lap of the
  // clock. The access is then tried again, and its next fault does not yield.
  bool is_starving() {
    const dilos::PageState state = fault_.entry->state.load(std::memory_order_relaxed);
    if (state == dilos::PageState::locked || is_resident(state)) return false;
    const dilos::Counters& counters = pager_.counters();
    return fault_.fetched ||
           (counters.evictions.get() - evictions_before_) * page_bytes > counters.cap_bytes.get();
  }

  dilos::Pager& pager_;
  dilos::Fault& fault_;
  u64 evictions_before_ = pager_.counters().evictions.get();
};

}  // namespace

void Scheduler::prepare(Unithread& thread, void* stack_top, Body body) {
  thread.saved_stack = prepare_stack(stack_top, start, this, body);
}

void Scheduler::spawn(Unithread& thread, void* stack_top, Body body) {
  prepare(thread, stack_top, body);
  ++live_;
  wake(thread);
}

void Scheduler::start(Scheduler* scheduler, Body body) {
  body(scheduler->current());
  scheduler->finish();
}

void Scheduler::run(Mailbox* mailbox) {
  while (live_ > 0) run_once(mailbox);
}

void Scheduler::find_ready_threads(u32 outstanding_fetches) {
  pager_.poll(lane_);
  processor_.poll();
  waiting_.sift([this](Unithread& thread) {
    const dilos::PageEntry* page = thread.awaited_page;
    return (page == nullptr || page->state.load(std::memory_order_relaxed) != dilos::PageState::locked) &&
           wake_if_satisfied(thread);
  });
  // After the sift, so that requests already started go first.
  if (mailbox_ != nullptr) mailbox_->exchange(outstanding_fetches);
}

void Scheduler::run_once(Mailbox* mailbox) {
  mailbox_ = mailbox;
  find_ready_threads(yielded_faults_);
  if (ready_.empty()) {
    // Or another worker could hand this one a request, which would wait out the whole batch.
    if (mailbox != nullptr && pager_.is_reclaim_due() && !mailbox->close()) return;
    const bool paging = pager_.tidy() || yielded_faults_ > 0;
    processor_.idle(idle_turns_++, !paging);
    return;
  }
  idle_turns_ = 0;
  if (mailbox != nullptr) mailbox->close();
  for (size_t left = ready_.size(); left > 0; --left) resume(*ready_.pop_front());
}

void Scheduler::resume(Unithread& thread) {
  current_ = &thread;
  short_waits_.start_run();
  processor_.enter(thread);
  farseal_switch_stack(&own_stack_, thread.saved_stack);
  const bool waits = thread.awaited != nullptr;
  if (thread.finished) --live_;
  processor_.leave(thread);
  current_ = nullptr;
  if (waits && !wake_if_satisfied(thread)) waiting_.push_back(thread);
}

bool Scheduler::wake_if_satisfied(Unithread& thread) {
  if (!thread.awaited->holds()) return false;
  thread.awaited = nullptr;
  wake(thread);
  return true;
}

void Scheduler::park() { farseal_switch_stack(&current_->saved_stack, own_stack_); }

void Scheduler::yield() {
  wake(*current_);
  park();
}

void Scheduler::preempt() {
  pager_.counters().preemptions.add();
  ++preempted_;
  yield();
  --preempted_;
}

void Scheduler::wait_until(Condition& condition) {
  current_->awaited = &condition;
  park();
}

void Scheduler::finish() {
  current_->finished = true;
  park();
  __builtin_unreachable();
}

bool Scheduler::arrives_soon(dilos::Fault& fault) {
  if (!short_waits_.is_worth_a_try()) return false;
  bool arrived = false;
  for (u64 polls = 0; polls < ShortWaits::polls_per_switch && !arrived; ++polls) {
    pager_.poll(lane_);
    arrived = pager_.advance(fault);
  }
  short_waits_.report(arrived);
  return arrived;
}

// Does the scheduler's polling on the faulting unithread's stack.
bool Scheduler::arrives_before_other_work(dilos::Fault& fault) {
  for (u64 turns = 0; ready_.empty(); ++turns) {
    if (pager_.advance(fault)) return true;
    find_ready_threads(yielded_faults_ + 1);
    // Relaxing may give the core away, and no request must be handed to a worker that has left it.
    if (mailbox_ == nullptr || mailbox_->close()) pager_.platform().relax(turns);
  }
  return false;
}

void Scheduler::handle_fault(dilos::Fault& fault, bool may_yield) {
  fault.lane = lane_;
  if (pager_.begin(fault)) return;
  // Others may evict a page while its unithread waits for its turn, and would do so after every yield.
  const bool lost_the_page = current_->lost_its_page = current_->recent_misses.is_repeat(fault.page);
  if (policy_ == FetchPolicy::busy) return pager_.busy_wait(fault);
  // Yielding to a preempted unithread would wait out a time slice for a page that takes microseconds.
  if (!may_yield || lost_the_page || preempted_ > 0 || has_yielded_enough()) {
    pager_.counters().yield_fallbacks.on(lane_).add();
    return pager_.busy_wait(fault);
  }
  // The first advance() posts the read. Only this worker wakes the unithread, so that may precede the switch.
  if (pager_.advance(fault) || arrives_soon(fault) || arrives_before_other_work(fault))
    return pager_.counters().yields_skipped.on(lane_).add();
  pager_.counters().yields.on(lane_).add();
  PageArrived arrived(pager_, fault);
  ++yielded_faults_;
  current_->awaited_page = fault.entry;
  wait_until(arrived);
  pager_.end(fault);
  current_->awaited_page = nullptr;
  --yielded_faults_;
}

}  // namespace farseal::adios
