// The faults that one thread has read, which it serves in order on a lane of the pager's.
#pragma once

#include <deque>

#include "dilos/pager.h"
#include "dilos/recent_misses.h"
#include "linux/run/first_touches.h"
#include "linux/run/placement.h"
#include "linux/run/starvation_guard.h"

namespace farseal::run {

struct FaultRequest {
  dilos::PageNumber page;
  u64 flags;  // UFFD_PAGEFAULT_FLAG_*
  u32 thread;
  u64 since_ns;
};

// What all the threads that serve faults use.
struct FaultContext {
  JobHost& host;
  dilos::Pager& pager;
  Placement& placement;
  StarvationGuard& starvation_guard;
  int spaces;  // an epoll of their userfaultfds, each named by its space's number
  size_t most_fetches;
};

class FaultQueue {
 public:
  // For what the queue cannot deal with, or should not.
  class Owner {
   public:
    virtual void on_event(Space& space, const uffd_msg& message) = 0;
    // The page is not far, is being changed, or is resident already.
    virtual void on_unusual(const FaultRequest& request) = 0;
    // The fault's thread shares its core with that worker. True if that one will serve it.
    virtual bool pass_on(const FaultRequest& /*request*/, size_t /*worker*/) { return false; }

   protected:
    ~Owner() = default;
  };

  FaultQueue(const FaultContext& context, size_t lane, Owner& owner)
      : context_(context), lane_(lane), owner_(owner) {}

  // These queue new faults without serving them, and return how many messages they read.
  size_t read(Space& space);
  size_t read_ready();
  // A thread on our core has usually faulted again by the time that we run.
  size_t read_likely();
  void add(const FaultRequest& request) { waiting_.push_back(request); }

  // Starts what it can, and finishes what has arrived. True if any fault has ended.
  bool serve();
  bool is_idle() const { return waiting_.empty() && fetches_.empty(); }
  u64 last_fault_ns() const { return last_fault_ns_; }

  // Once the pager has settled. The faults that have not been served start again, in `heir`.
  void hand_over(FaultQueue& heir);
  void forget(const Space& space);

 private:
  struct Fetch {
    FaultRequest request;
    dilos::Fault fault;
  };

  struct ThreadHistory {
    dilos::RecentMisses misses;
    FirstTouches first_touches;
    dilos::PageNumber last_needless = 0;
    u64 unreported_faults = 0;
    u64 reported_ns = 0;
    std::optional<size_t> worker;
  };

  void note(const Space& space, const FaultRequest& request, ThreadHistory& history);
  ThreadHistory& history_of(const FaultRequest& request);
  bool has_room_for_fetch() const;
  dilos::PageSpan fillable_for(const FaultRequest& request, const Range& mapping);
  void admit(const FaultRequest& request);

  const FaultContext& context_;
  size_t lane_;
  Owner& owner_;
  std::deque<FaultRequest> waiting_;
  std::vector<Fetch> fetches_;
  std::unordered_map<u64, ThreadHistory> histories_;
  std::optional<u64> last_to_fault_;  // a space's number
  u64 last_fault_ns_ = 0;
  u64 guesses_ = 0;
};

}  // namespace farseal::run
