// The job's pager, as the supervisor's thread uses it. That thread serves the faults itself while the job
// fits in local memory. Once it has evicting to do, and if there are cores for that, it leaves the usual
// faults to the workers.
#pragma once

#include "base/patience.h"
#include "dilos/resize.h"
#include "linux/attachment.h"
#include "linux/process_platform.h"
#include "linux/run/fault_workers.h"
#include "linux/run/spare_cores.h"

namespace farseal::run {

// The workers run only from serve() until the next pause(). Every other method needs them paused, as does any
// change to a space.
class FaultServer final : FaultQueue::Owner {
 public:
  FaultServer(linux_host::Attachment& attachment, const Kernel& kernel);
  ~FaultServer();

  JobHost& host() { return host_; }
  Placement& placement() { return placement_; }
  void note_call(pid_t tid);
  dilos::Counters& counters() { return counters_; }
  // The cap, or the smaller one that it is on its way to.
  u64 local_pages() const { return local_pages_; }
  // The workers may run during these two. The second is Resize::advance().
  void begin_resize(std::optional<dilos::Resize>& resize, u64 local_bytes);
  bool advance_resize(dilos::Resize& resize);

  // Adds a descriptor to wait for. When it is readable, collect() and serve() stop waiting and return true.
  void also_wait_for(int descriptor);
  // Queues new faults without serving them. Use this in place of serve() while the mappings are changing.
  bool collect(int most_ms);
  bool serve(int most_ms);
  void pause() {
    if (workers_) workers_->pause();
  }
  // Returns the userfaultfd of a newly forked child, once collect() has read the fork event.
  posix::Descriptor take_forked() { return std::move(forked_); }

  void listen_to(Space& space);
  void close(Space& space);

  // Call this before the mappings change. It leaves no transfer in flight, so that collect() changes no page.
  void quiesce();
  // For a system call that changes a range. Until the range is replaced by an empty one, serve() moves no
  // page there, and the faults on it wait.
  void set_changing(const Range& range);
  // discard() and move() tell the pager that the kernel has emptied or moved the pages of a range.
  void discard(const Range& range);
  void move(const Range& from, dilos::PageNumber to);
  // Evicts pages before a fork. The child inherits its parent's resident pages, so they count twice against
  // the local memory cap.
  void make_room_to_fork(const Space& parent);
  void copy_to_child(const Space& parent, Space& child);

  // Fills a small new mapping with zero pages at once, if local memory is plentiful, to save its first fault.
  void fill_ahead(Space& space, const Range& range);
  // For a process that has a userfaultfd of its own. Notes the pages that may have been filled ahead so far.
  void stop_filling_ahead(Space& space);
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
    pager_.for_each_sealed(paused_, range.first, range.pages(),
                           [&](dilos::PageNumber page, auto... /*where*/) {
                             if (pager_.state_of(page) == dilos::PageState::remote) visit(page);
                           });
  }

 private:
  void on_event(Space& space, const uffd_msg& message) override;
  void on_unusual(const FaultRequest& request) override;
  void take_workers_unusual();
  void answer_unusual(const FaultRequest& request);
  void answer_needless(Space& space, dilos::PageNumber page);
  bool wait(int most_ms, bool reads_faults);
  int may_sleep_ms(int most_ms);
  void fit_to(u64 local_pages);
  void doubt_used_pages(Space& space, const Range& range);
  void say_if_no_ram_is_saved();
  bool choose_workers();
  bool needs_no_look(int most_ms);
  void do_chores();
  void bring_in(dilos::PageNumber page, bool writing);
  void restore_if_removed(Space& space, dilos::PageNumber page);
  void make_dirty(dilos::PageNumber page);
  void follow_removals();
  void follow_removal(Space& space, const Range& range);
  void check_progress(u64 turns);

  dilos::Counters& counters_;
  linux_host::ProcessPlatform platform_;
  Placement placement_;
  dilos::PagerSettings settings_;
  Doorbell bell_;
  JobHost host_;
  dilos::Pager pager_;
  struct WorkersPaused : dilos::Exclusive {
  } paused_;
  u64 local_pages_ = 0;
  bool fetches_one_at_a_time_;
  bool must_say_no_ram_is_saved_;
  posix::Descriptor spaces_epoll_;
  posix::Descriptor epoll_;
  bool is_reading_faults_ = false;

  StarvationGuard starvation_guard_{host_};
  FaultContext context_;
  FaultQueue queue_{context_, 0, *this};
  std::vector<FaultRequest> unusual_;
  std::vector<FaultRequest> deferred_;  // until the range that is changing has changed
  linux_host::TransferWait transfer_wait_;
  posix::Descriptor forked_;
  std::set<Space*> hearing_removals_;
  std::set<Space*> with_removals_;
  bool has_chores_ = false;
  u64 last_call_ns_ = 0;
  bool is_prefetching_ = false;
  u64 waits_ = 0;
  u64 turns_ = 0;
  u64 idle_turns_ = 0;
  u64 progress_ = 0;
  Patience patience_;

  SpareCores spare_cores_{placement_.cores()};
  u64 batches_seen_ = 0;
  u64 evicted_ns_ = 0;
  bool uses_workers_ = false;
  std::optional<linux_host::WriterThreads> writers_;
  std::optional<FaultWorkers> workers_;
};

}  // namespace farseal::run
