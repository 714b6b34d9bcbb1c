// Serves the job's faults from the pager, on the supervisor's one thread.
#pragma once

#include <deque>

#include "base/patience.h"
#include "linux/attachment.h"
#include "linux/process_platform.h"
#include "linux/run/job_host.h"
#include "linux/run/latency_histogram.h"
#include "linux/run/placement.h"
#include "linux/run/starvation_guard.h"

namespace farseal::run {

class FaultServer {
 public:
  FaultServer(linux_host::Attachment& attachment, const Kernel& kernel);
  ~FaultServer();

  JobHost& host() { return host_; }
  Placement& placement() { return placement_; }
  const LatencyHistogram& fetch_latency() const { return fetch_latency_; }
  u64 local_pages() const { return local_pages_; }

  // Its being readable ends a sleep, and makes the next two return true.
  void also_wait_for(int descriptor);
  // Only reads the faults, for while the mappings change.
  bool collect(int most_ms);
  bool serve(int most_ms);
  // After collect(): the userfaultfd of the child that a fork has just made.
  posix::Descriptor take_forked() { return std::move(forked_); }

  void listen_to(Space& space);
  void close(Space& space);

  // Before the mappings change: leaves nothing in flight, so that collect() changes no page.
  void quiesce();
  // The kernel has emptied these pages, or moved them.
  void discard(const Range& range);
  void move(const Range& from, dilos::PageNumber to) { pager_.renumber(from.first, to, from.pages()); }
  // A child has its parent's resident pages, and they count twice.
  void make_room_to_fork(const Space& parent);
  void copy_to_child(const Space& parent, Space& child);

  // Maps the zeros of a small new mapping at once, if there is room to spare, which saves its first fault.
  void fill_ahead(Space& space, const Range& range);
  // Makes a far page resident and writable, and keeps it so until the host lets it go.
  void hold(dilos::PageNumber page);
  // For mlock: brings the pages home and takes them from the pager. False as for Space::unwatch().
  bool make_local(Space& space, const Range& range);
  // Gives the pager the locked parts of the range, which the kernel has unlocked.
  void make_far_again(Space& space, const Range& range);
  // False if the process can no longer create a userfaultfd.
  bool start_hearing_removals(Space& space);

  // These fetch absent pages, and are false where nothing is mapped.
  bool read(Space& space, u64 address, void* into, size_t bytes);
  bool write(Space& space, u64 address, const void* from, size_t bytes);
  bool is_empty(dilos::PageNumber page) { return pager_.state_of(page) == dilos::PageState::empty; }
  // In order, after quiesce().
  template <typename Visit>
  void for_each_remote(const Range& range, Visit visit) {
    pager_.for_each_sealed(range.first, range.pages(), [&](dilos::PageNumber page, auto... /*where*/) {
      if (pager_.state_of(page) == dilos::PageState::remote) visit(page);
    });
  }

 private:
  struct Request {
    dilos::PageNumber page;
    u64 flags;  // userfaultfd's
    u32 thread;
    u64 since_ns;
  };

  struct Fetch {
    Request request;
    dilos::Fault fault;
  };

  // What is known of one thread's faults. Threads that collide only guess worse.
  struct ThreadHistory {
    dilos::Prefetcher prefetcher;
    Range last_filled;
  };

  void read_faults(Space& space);
  bool admit(const Request& request);
  void answer_needless(Space& space, const Request& request);
  bool fill(Space& space, const Range& mapping, const Request& request);
  bool is_roomy() const;
  void map_zeros(Space& space, const Range& range);
  void advance_fetches();
  bool has_room_for_fetch() const;
  void bring_in(dilos::PageNumber page, bool writing);
  void restore_if_removed(Space& space, dilos::PageNumber page);
  void make_dirty(dilos::PageNumber page);
  void follow_removals();
  void follow_removal(Space& space, const Range& range);
  void check_progress(u64 turns);

  dilos::Counters& counters_;
  linux_host::ProcessPlatform platform_;
  dilos::PagerSettings settings_;
  JobHost host_;
  dilos::Pager pager_;
  u64 local_pages_;
  size_t most_fetches_;
  posix::Descriptor epoll_;

  std::deque<Request> waiting_;
  std::vector<Fetch> fetches_;
  std::array<ThreadHistory, 64> histories_{};
  posix::Descriptor forked_;
  LatencyHistogram fetch_latency_;
  Placement placement_;
  StarvationGuard starvation_guard_{host_, local_pages_};
  std::set<Space*> with_removals_;
  dilos::Prefetcher own_prefetcher_;
  Space* last_to_fault_ = nullptr;
  u64 guesses_ = 0;
  bool has_chores_ = false;
  u64 idle_turns_ = 0;
  u64 progress_ = 0;
  Patience patience_;
};

}  // namespace farseal::run
