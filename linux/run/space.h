// One address space of the job, as the supervisor reaches it: a userfaultfd to put pages in, and an agent to
// take them out. Failures throw.
#pragma once

#include <atomic>
#include <set>

#include "linux/run/agent.h"
#include "linux/run/far_ranges.h"
#include "linux/run/kernel.h"
#include "linux/run/page_set.h"
#include "linux/userfault_ranges.h"

namespace farseal::run {

class Space {
 public:
  static constexpr u64 most_pages = u64{1} << dilos::page_number_bits;
  static constexpr u64 most_pages_without_agent = 512;

  Space(const Kernel& kernel, u64 number) : kernel_(kernel), first_page_(number * most_pages) {}

  // space_start.cc
  // For a program that has just been executed.
  void attach(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile, bool may_wait_for_agent);
  // For a child of fork(): the first as soon as the kernel has copied the memory, the second once it has
  // stopped.
  void inherit(const Space& parent, posix::Descriptor faults);
  void open_memory(pid_t pid);
  // Until then, none of its pages can be evicted. See late_agents.cc.
  void start_agent(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile);
  void stop_agent() { agent_.reset(); }
  bool has_agent() const { return agent_.has_value(); }

  u64 number() const { return first_page_ / most_pages; }
  Range whole() const { return {first_page_, first_page_ + most_pages}; }
  // The pages that the bytes touch, as far as the address space goes.
  Range range_of(u64 address, u64 bytes) const;
  int faults() const { return faults_.get(); }
  int memory() const { return memory_.get(); }
  bool is_scratch(u64 address) const { return address - scratch() < 2 * Agent::scratch_bytes; }

  bool overlaps_agent(const Range& range) const {
    return range.first < range_of(mapping_, Agent::mapping_bytes).end &&
           range_of(mapping_, 0).first < range.end;
  }

  void watch(const Range& range);
  // Marks the range as locked. False if the kernel has run out of mappings, and may still watch some of it.
  bool unwatch(Range range);
  bool is_watched(dilos::PageNumber page) const;  // by the kernel's account
  // These wake the threads that wait for the pages.
  void install(const Range& range, const u8* contents, bool writable);
  void install_zeros(const Range& range);
  // Shows the kernel's one page of zeros, which it replaces at a write with no help from us.
  void install_shared_zeros(const Range& range);
  void protect(const Range& range, bool against_writes);
  void wake(dilos::PageNumber page);
  // Ignores protections. False for an absent page.
  bool read(u64 address, void* into, size_t bytes) const;
  bool write(u64 address, const void* from, size_t bytes) const;
  // Our id for the thread that userfaultfd calls so, which differs in a nested pid namespace.
  pid_t thread_called(pid_t own_id) const;

  // space_removals.cc
  bool hears_removals() const { return hears_removals_; }
  // Replaces the userfaultfd. No thread may run meanwhile.
  // Changes nothing if the process can no longer create a userfaultfd.
  void start_hearing_removals();
  void note_removal(u64 start, u64 end);
  // A system call has emptied the range and the pager knows, so the reports of that need no following.
  void note_emptied(const Range& range);
  bool has_reported_removals() const { return !removals_.empty(); }
  std::vector<Range> take_removals() { return std::exchange(removals_, {}); }
  // Keeps the range from eviction until io_uring's workers have finished what they are doing now.
  void await_workers(const Range& range);
  // False once no removal is left to follow.
  bool review_removals();
  bool is_being_removed(dilos::PageNumber page) const;
  void reread_fork_advice();

  // space_eviction.cc
  bool can_evict() const { return agent_.has_value() || is_dead_; }
  // Fills the frames of the dirty ones.
  void evict(std::span<dilos::Victim> victims);
  i64 advise(const Range& range, u32 advice);

  Agent& agent() { return agent_ ? *agent_ : throw Agent::Dead{}; }
  u64 agent_mapping() const { return mapping_; }
  pid_t agent_pid() const { return agent_ ? agent_->pid() : 0; }
  // Kills its threads, since they cannot be paged any more.
  void lose_agent(bool is_reaped);
  // A thread was killed while it changed the mappings, so what is recorded of them may be wrong.
  void note_dying() { is_dying_ = true; }
  bool is_dying() const { return is_dying_; }
  bool is_dead() const { return is_dead_; }

  FarRanges far;
  std::set<pid_t> threads;
  u64 evicted_pages = 0;
  u64 heap_end = 0;
  std::function<void()> read_messages;  // from the userfaultfd; it changes no page
  // The process, or one that it comes from, has made a call after which an agent must not be put off.
  bool is_confined = false;
  // For a userfaultfd of the program's own, which must hear of just the pages that were never touched.
  bool program_has_userfaultfd = false;  // so no page is filled ahead any more
  bool program_hears_changes = false;    // to its mappings
  PageSet mapped_zeros;                  // Linux would have them mapped, though the pager may hold them empty
  PageSet maybe_untouched;               // they may have been filled ahead, and never used
  bool has_lost_untouched = false;       // some of those have moved to where no record of them is kept
  // Why a core would lack the absent pages. Null if it is not meant to hold them.
  const char* core_problem = "the kernel gave no notice of it, as when a seccomp filter kills";

 private:
  using Victims = std::vector<dilos::Victim*>;
  static constexpr u64 no_descriptor = ~u64{0};

  struct Unfinished {
    Range range;
    std::set<pid_t> workers;
  };

  u64 scratch() const { return mapping_ + Agent::scratch_offset; }
  bool can_move() const { return kernel_.can_move && agents_faults_ != no_descriptor; }
  i64 create_userfaultfd(Agent& agent) const;
  bool create_userfaultfd(Borrowed& thread);
  void use_userfaultfd(posix::Descriptor faults);
  bool is_ending() const;
  void register_range(const Range& range) const;
  linux_host::RangeResult copy(const Range& range, const u8* contents, u64 mode);
  template <typename Request>
  void apply(const Range& range, const char* action, Request request);

  void evict_by_agent(std::span<dilos::Victim> victims);
  Victims move_out(const Victims& dirty, const Victims& clean);
  Victims move_clean(const Victims& clean, size_t first_place);
  u64 add_move(const dilos::Victim& first, size_t count, u64 destination);
  void read_moved_unless_held(const Victims& dirty, std::span<u64> places);
  void read_moved(const Victims& dirty, std::span<const u64> places);
  void copy_out(Victims& dirty);
  void read_in_place(Victims& dirty);
  void keep_held(Victims& dirty);
  void run_with_drop(const Victims& victims);
  bool keep_if_reported(dilos::Victim& victim) const;
  void keep_reported(Victims& victims) const;

  // space_pins.cc
  struct Neighbours {
    size_t index;  // of the first
    u64 address;
    u64 pages;
  };
  // The indices of the pages that the kernel or a device holds. An address of 0 is passed over.
  std::vector<size_t> find_held(std::span<const u64> addresses);
  std::vector<Neighbours> runs_with_a_held_page(const std::vector<Neighbours>& runs);
  bool put_back_if_held(u64 place, dilos::PageNumber page);

  bool is_reported(dilos::PageNumber page) const;
  void run_agent_and_listen(bool are_drops_known);
  bool drop_and_listen(const std::vector<Range>& ranges);
  linux_host::RangeResult request_and_listen(const Range& range, const u8* contents, u64 mode);

  const Kernel& kernel_;
  dilos::PageNumber first_page_;
  u64 mapping_ = 0;
  posix::Descriptor faults_;
  posix::Descriptor memory_;
  std::optional<Agent> agent_;
  // An agent that the program's limit or filter leaves without these evicts as on an older kernel.
  u64 agents_faults_ = no_descriptor;
  u64 agents_handle_ = no_descriptor;
  bool has_scratch_ = false;
  bool hears_removals_ = false;
  std::vector<Range> removals_;  // reported, and not yet known to the pager
  std::vector<Unfinished> unfinished_;
  std::set<std::pair<u64, u64>> agents_drops_;  // whose reports are still to come
  std::atomic<bool> is_dying_{false};
  std::atomic<bool> is_dead_{false};
};

}  // namespace farseal::run
