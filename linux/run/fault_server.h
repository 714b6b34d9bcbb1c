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

  // Adds a descriptor to wait for. When it is readable, collect() and serve() stop waiting and return true.
  void also_wait_for(int descriptor);
  // Queues new faults without serving them. Use this in place of serve() while the mappings are changing.
  bool collect(int most_ms);
  bool serve(int most_ms);
  // Returns the userfaultfd of a newly forked child, once collect() has read the fork event.
  posix::Descriptor take_forked() { return std::move(forked_); }

  void listen_to(Space& space);
  void close(Space& space);

  // Call this before the mappings change. It leaves no transfer in flight, so that collect() changes no page.
  void quiesce();
  // discard() and move() tell the pager that the kernel has emptied or moved the pages of a range.
  void discard(const Range& range);
  void move(const Range& from, dilos::PageNumber to) {
    pager_.renumber(only_thread_, from.first, to, from.pages());
  }
  // Evicts pages before a fork. The child inherits its parent's resident pages, so they count twice against
  // the local memory cap.
  void make_room_to_fork(const Space& parent);
  void copy_to_child(const Space& parent, Space& child);

  // Fills a small new mapping with zero pages at once, if local memory is plentiful, to save its first fault.
  void fill_ahead(Space& space, const Range& range);
  // Makes a far page resident and writable, and keeps it so until JobHost::let_go() is called.
  void hold(dilos::PageNumber page);
  // For mlock: makes the pages resident and removes them from the pager. Returns false if the kernel has run
  // out of mappings, as Space::unwatch() does.
  bool make_local(Space& space, const Range& range);
  // Undoes make_local(): returns the range's locked parts to the pager, after the kernel has unlocked them.
  void make_far_again(Space& space, const Range& range);
  // Replaces the process's userfaultfd with one that reports page removals. Returns false if the process can
  // no longer create a userfaultfd.
  bool start_hearing_removals(Space& space);

  // read() and write() access the process's memory, and fetch absent pages. They return false if part of the
  // range is not mapped.
  bool read(Space& space, u64 address, void* into, size_t bytes);
  bool write(Space& space, u64 address, const void* from, size_t bytes);
  bool is_empty(dilos::PageNumber page) { return pager_.state_of(page) == dilos::PageState::empty; }
  // Visits the range's remote pages in address order. Call quiesce() first.
  template <typename Visit>
  void for_each_remote(const Range& range, Visit visit) {
    pager_.for_each_sealed(only_thread_, range.first, range.pages(),
                           [&](dilos::PageNumber page, auto... /*where*/) {
                             if (pager_.state_of(page) == dilos::PageState::remote) visit(page);
                           });
  }

 private:
  struct Request {
    dilos::PageNumber page;
    u64 flags;  // UFFD_PAGEFAULT_FLAG_*
    u32 thread;
    u64 since_ns;
  };

  struct Fetch {
    Request request;
    dilos::Fault fault;
  };

  // One thread's recent faults. Threads may share an entry of histories_, which only worsens the predictions.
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
  struct OnlyThread : dilos::Exclusive {
  } only_thread_;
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
