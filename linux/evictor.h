// Takes one batch of pages out of this process, but never one that the kernel or a device may still write to.
//
// Where it can, it moves a page to scratch, which Linux does atomically and refuses while the page is pinned.
// Otherwise it protects and copies a dirty page, and asks Linux to discard it as freed memory, which Linux
// also refuses while the page is pinned.
#pragma once

#include "linux/watcher.h"

namespace farseal::linux_host {

class Evictor {
 public:
  // `may_be_shared` is for a process that has forked.
  Evictor(Watcher& watcher, dilos::Host& frames, bool may_be_shared)
      : watcher_(watcher),
        userfault_(watcher.userfault()),
        messages_(watcher.messages()),
        frames_(frames),
        may_be_shared_(may_be_shared) {}

  // Sets the fate and the contents of the victims whose fate is still `evicted`.
  void evict(std::span<dilos::Victim> victims);

 private:
  using Set = u64;  // of victims, with a bit for each
  static_assert(dilos::max_batch <= 64);

  template <typename Visit>
  void for_each(Set set, Visit visit);
  template <typename Visit>
  void for_each_run(Set set, Visit visit);
  template <typename Job>
  void run_unhindered(Set emptied, Job job);

  bool advise(Set set, int advice);

  Set move_out(Set set);
  Set protect(Set set);
  Set keep_changing(Set set);
  Set keep_pinned(Set set);
  Set copy(Set set);
  Set read_contents(Set set);
  Set discard_unless_pinned(Set set);
  Set copy_again_unless_pinned(Set set);
  void drop(Set set);

  Set present(Set set);
  bool is_changing(size_t index);
  void keep(size_t index);
  void allow_writes(size_t index);
  bool claim_by_writing(size_t index);
  void note_missing(size_t index);

  Watcher& watcher_;
  Userfault& userfault_;
  FaultMessages* messages_;
  dilos::Host& frames_;
  bool may_be_shared_;
  std::span<dilos::Victim> victims_;
  Set refused_ = 0;  // by Linux in the current job, so that it made no report of them
};

bool is_present(PageNumber page);

// For a page that is missing although no madvise() was seen.
[[noreturn]] void report_lost_page(PageNumber page);

}  // namespace farseal::linux_host
