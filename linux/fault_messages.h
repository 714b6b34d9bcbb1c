// What has been read from a userfaultfd and not yet dealt with.
#pragma once

#include <deque>
#include <optional>

#include "linux/keeper.h"
#include "linux/own_heap.h"
#include "linux/userfault.h"

namespace farseal::linux_host {

// For one thread at a time.
class FaultMessages {
 public:
  struct Fault {
    PageNumber page;
    pid_t thread;
    bool writing;
    bool is_missing;  // and not only write-protected
  };

  // The thread that asked for the change goes on as soon as its message is read. By then Linux has unmapped
  // the pages, but it may empty them at any later time, or with MADV_FREE never.
  struct Change {
    enum class Kind : bool { emptied, unmapped };
    Kind kind;
    PageRange range;
  };

  // A page that a job of ours reads or empties.
  struct OwnPage {
    PageNumber page;
    const u8* contents;  // for a read, in case the page is missing
    bool is_emptied;     // so that one report of this is ours; false again once that has come
  };

  FaultMessages(const Userfault& userfault, Keeper& keeper) : userfault_(userfault), keeper_(keeper) {}

  // Takes in what is there without waiting, and says whether there was anything.
  bool read();
  bool is_changing(PageNumber page) const;
  bool is_being_unmapped(PageNumber page) const;

  // Has the keeper do a job on these sorted pages, and reads messages meanwhile.
  template <typename Job>
  void run_aside(std::span<OwnPage> pages, Job job) {
    own_pages_ = pages;
    const SharedCore shared(keeper_.thread_id());
    keeper_.start(job);
    read_until_idle();
  }

  std::pmr::deque<Fault>& faults() { return faults_; }
  std::pmr::deque<Change>& changes() { return changes_; }

 private:
  // Puts a thread on the caller's core, where the two hand over several times as quickly.
  class SharedCore {
   public:
    explicit SharedCore(pid_t thread);
    ~SharedCore();

   private:
    cpu_set_t own_cores_{};
  };

  void note_emptied(PageRange range);
  void read_until_idle();

  const Userfault& userfault_;
  Keeper& keeper_;
  OwnHeap heap_;
  std::pmr::deque<Fault> faults_{heap_.get()};
  std::pmr::deque<Change> changes_{heap_.get()};
  std::span<OwnPage> own_pages_;
  std::optional<PageNumber> keepers_fault_;
};

}  // namespace farseal::linux_host
