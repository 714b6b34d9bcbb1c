// Takes one batch of pages out of this process, but never one that the kernel or a device may still write to.
//
// Where it can, it moves a page to scratch, which Linux does atomically and refuses while the page is pinned.
// Otherwise it protects a dirty page, tests it for a pin, and copies it.
#pragma once

#include <bit>

#include "linux/frame_pool.h"
#include "linux/own_memory.h"
#include "linux/watcher.h"

namespace farseal::linux_host {

class Evictor {
 public:
  // `may_be_shared` is for a process that has forked.
  Evictor(Watcher& watcher, const OwnMemory& own_memory, FramePool& frames, size_t share, bool may_be_shared)
      : watcher_(watcher),
        userfault_(watcher.userfault()),
        messages_(watcher.messages()),
        own_memory_(own_memory),
        frames_(frames),
        share_(share),
        may_be_shared_(may_be_shared) {}

  // Sets the fate and the contents of the victims whose fate is still `evicted`.
  void evict(std::span<dilos::Victim> victims);

 private:
  using Set = u64;  // of victims, with a bit for each
  static_assert(dilos::max_batch <= 64);
  static constexpr Set bit(size_t index) { return Set{1} << index; }

  template <typename Visit>
  void for_each(Set set, Visit visit);
  template <typename Visit>
  void for_each_run(Set set, Visit visit);
  template <typename Test>
  Set keep_if(Set set, Test must_stay);
  template <typename Job>
  void run_unhindered(Set emptied, Job job);

  void stop_if_mapped_over(Set emptied);
  bool discard(Set set);
  Set unlocked(Set set);

  Set move_out(Set set);
  void copy_moved(Set set);
  Set put_back_held(Set set);
  bool put_back_if_held(size_t index);
  Set protect(Set set);
  Set keep_changing(Set set);
  Set copy_unshared(Set set);
  Set copy_unless_pinned(Set set);
  Set find_pinned(Set set);
  Set keep_pinned(Set set);
  Set read_unreadable(Set set);
  Set read_contents(Set set);
  void drop(Set set);

  std::span<const iovec> runs_of(Set set, std::span<iovec, dilos::max_batch> room);
  Set present(Set set);
  bool is_changing(size_t index);
  void keep(size_t index);
  void allow_writes(size_t index);
  void unshare(size_t index);
  void note_missing(size_t index);

  Watcher& watcher_;
  Userfault& userfault_;
  FaultMessages* messages_;
  const OwnMemory& own_memory_;
  FramePool& frames_;
  size_t share_;
  bool may_be_shared_;
  std::span<dilos::Victim> victims_;
};

template <typename Visit>
void Evictor::for_each(Set set, Visit visit) {
  for (; set != 0; set &= set - 1) visit(static_cast<size_t>(std::countr_zero(set)));
}

// Calls visit(index, range) for each run of neighbouring pages.
template <typename Visit>
void Evictor::for_each_run(Set set, Visit visit) {
  while (set != 0) {
    const auto first = static_cast<size_t>(std::countr_zero(set));
    PageRange run{victims_[first].page, victims_[first].page};
    for (size_t index = first;
         index < victims_.size() && (set & bit(index)) != 0 && victims_[index].page == run.end; ++index) {
      set &= ~bit(index);
      ++run.end;
    }
    visit(first, run);
  }
}

// Keeps each victim for which must_stay(index) is true, and returns the others.
template <typename Test>
Evictor::Set Evictor::keep_if(Set set, Test must_stay) {
  for_each(set, [&](size_t index) {
    if (!must_stay(index)) return;
    keep(index);
    set &= ~bit(index);
  });
  return set;
}

// Runs a job that reads victims, or gives those in `emptied` to madvise(). Either may wait for the reader of
// the messages.
template <typename Job>
void Evictor::run_unhindered(Set emptied, Job job) {
  if (messages_ == nullptr) return job();
  std::array<FaultMessages::OwnPage, dilos::max_batch> pages{};
  for (size_t index = 0; index < victims_.size(); ++index)
    pages[index] = {victims_[index].page, victims_[index].contents.data, (emptied & bit(index)) != 0};
  messages_->run_aside(std::span(pages).first(victims_.size()), job);
  stop_if_mapped_over(emptied);
}

bool is_present(PageNumber page);

// For a page that is missing although no madvise() was seen.
[[noreturn]] void report_lost_page(PageNumber page);

}  // namespace farseal::linux_host
