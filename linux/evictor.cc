#include "linux/evictor.h"

#include <linux/futex.h>

#include <bit>
#include <cstring>

#include "linux/page_references.h"

namespace farseal::linux_host {
namespace {

using dilos::Victim;
using posix::raw_syscall;
using Fate = Victim::Fate;

constexpr u64 bit(size_t index) { return u64{1} << index; }

}  // namespace

bool is_present(PageNumber page) {
  u8 flags = 0;
  return raw_syscall(SYS_mincore, page * page_bytes, page_bytes, &flags) == 0 && (flags & 1) != 0;
}

void report_lost_page(PageNumber page) {
  stop_program(
      Text("the far page at ", Hex{page * page_bytes},
           " was dropped behind the pager's back, by a system call that did not go through the C library"));
}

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

// Runs a job that reads victims, or gives those in `emptied` to madvise(). Either may wait for the reader of
// the messages.
template <typename Job>
void Evictor::run_unhindered(Set emptied, Job job) {
  if (messages_ == nullptr) return job();
  std::array<FaultMessages::OwnPage, dilos::max_batch> pages{};
  for (size_t index = 0; index < victims_.size(); ++index)
    pages[index] = {victims_[index].page, victims_[index].contents.data, (emptied & bit(index)) != 0};
  refused_ = 0;
  messages_->run_aside(std::span(pages).first(victims_.size()), job);
  for_each(refused_, [&](size_t index) {  // so a report that was taken for ours was the program's
    if (!pages[index].is_emptied)
      messages_->changes().push_back(
          {FaultMessages::Change::Kind::emptied, PageRange::one(victims_[index].page)});
  });
  // Linux reports the job's advice on every page that was still the region's.
  for_each(emptied, [&](size_t index) {
    const PageRange page = PageRange::one(victims_[index].page);
    if (!pages[index].is_emptied || !is_changing(index) ||
        raw_syscall(SYS_msync, page.start(), page_bytes, MS_ASYNC) != 0)
      return;
    stop_program(Text("the program mapped other memory over the far page at ", Hex{page.address()},
                      " just as that page was evicted, which only Linux 6.8 and later can make safe"));
  });
}

// Within a job. False if Linux refused any page. Each must be reported exactly once, so a run goes page by
// page if the call would end at a locked one, or on a recent kernel, which reports a part again if another
// thread splits the mapping meanwhile. Older kernels skip that part.
bool Evictor::advise(Set set, int advice) {
  bool succeeded = true;
  for_each_run(set, [&](size_t index, PageRange run) {
    const bool is_whole = run.pages() == 1 || !watcher_.is_told_of_changes() ||
                          (!userfault_.kernel_has_move() &&
                           raw_syscall(SYS_msync, run.start(), run.bytes(), MS_INVALIDATE) == 0);
    for (const u64 step = is_whole ? run.pages() : 1; !run.empty(); run.first += step, index += step) {
      if (watcher_.advise({run.first, run.first + step}, advice) == 0) continue;
      succeeded = false;
      if (step == 1) refused_ |= bit(index);
    }
  });
  return succeeded;
}

void Evictor::evict(std::span<Victim> victims) {
  victims_ = victims;
  Set dirty = 0;
  Set clean = 0;
  for (size_t index = 0; index < victims.size(); ++index) {
    if (victims[index].fate == Fate::evicted) (victims[index].dirty ? dirty : clean) |= bit(index);
  }
  // Before the first system call on a region, nothing in it can be pinned.
  const bool may_be_pinned = watcher_.mode() != FaultMode::signal_first;
  if (userfault_.can_move()) {
    // Dropping clean pages is quicker, unless each drop is a message.
    const Set left = move_out(watcher_.is_told_of_changes() ? dirty | std::exchange(clean, 0) : dirty);
    clean |= left & ~dirty;
    dirty &= left;
  }
  dirty = protect(dirty);
  const bool tests_pins = dirty != 0 && may_be_pinned && watcher_.pin_test().is_needed();
  if (tests_pins) dirty = keep_pinned(dirty);
  if (dirty != 0) dirty = copy(dirty);
  if (dirty != 0 && may_be_pinned && !tests_pins) dirty = discard_unless_pinned(dirty);
  drop(keep_changing(dirty | clean));
}

// Returns those that have to leave in another way.
Evictor::Set Evictor::move_out(Set set) {
  if (set == 0) return 0;
  const PageRange scratch = watcher_.scratch();
  Set left = 0;
  const auto take_moved = [&](size_t index) {
    Victim& victim = victims_[index];
    if (!victim.dirty) return;
    victim.contents = frames_.take_frame();
    std::memcpy(victim.contents.data, scratch.start() + index * page_bytes, page_bytes);
  };
  const auto after_refusal = [&](size_t index, i64 error) {
    if (error == -EEXIST && !is_present(victims_[index].page)) {
      take_moved(index);  // a run can go further than it says
    } else if (error == -ENOENT) {
      note_missing(index);
    } else if (error == -EINVAL || (error == -EBUSY && may_be_shared_ && !victims_[index].dirty)) {
      left |= bit(index);  // invalid is a protection other than the scratch pages'
    } else if (error == -EBUSY || error == -EEXIST || error == -ENOMEM) {
      if (may_be_shared_ && victims_[index].dirty) claim_by_writing(index);
      keep(index);
    } else {
      stop_program("evict a far page through userfaultfd", error);
    }
  };
  for_each_run(set, [&](size_t index, PageRange run) {
    for (u64 most = run.pages(); !run.empty();) {
      RangeResult result{1, 0};
      if (messages_ != nullptr && !messages_->changes().empty()) most = 1;
      if (is_changing(index)) {
        keep(index);
      } else if (result = userfault_.move(run.within({run.first, run.first + most}), scratch.first + index);
                 result.error == 0) {
        for (size_t moved = 0; moved < result.pages_done; ++moved) take_moved(index + moved);
      } else if (result.error == -EAGAIN) {
        watcher_.let_change_finish();
      } else if (std::exchange(most, 1) == 1) {
        after_refusal(index, result.error);
        result.pages_done = 1;
      }
      index += result.pages_done;
      run.first += result.pages_done;
    }
  });
  watcher_.empty_scratch();
  return left;
}

// A write that races with the rest of the eviction then faults, and waits for the page's lock.
Evictor::Set Evictor::protect(Set set) {
  for_each_run(set, [&](size_t index, PageRange run) {
    while (!run.empty()) {
      RangeResult result = userfault_.set_writable(run, false);
      if (result.error == -EAGAIN) {
        watcher_.let_change_finish();
      } else if (result.error == -ENOENT && messages_ != nullptr) {
        keep(index + result.pages_done);  // it has been unmapped, and the message is on its way
        set &= ~bit(index + result.pages_done++);
      } else if (result.error != 0) {
        stop_program("change a far page's protection through userfaultfd", result.error);
      }
      index += result.pages_done;
      run.first += result.pages_done;
    }
  });
  return keep_changing(set);
}

// After MADV_FREE the program may have written such a page again, and after mmap() it is not ours to touch.
// Returns the others.
Evictor::Set Evictor::keep_changing(Set set) {
  for_each(set, [&](size_t index) {
    if (!is_changing(index)) return;
    keep(index);
    set &= ~bit(index);
  });
  return set;
}

// Nobody can newly pin a protected page for writing, so the others' bytes are final. Returns those.
Evictor::Set Evictor::keep_pinned(Set set) {
  for_each_run(set, [&](size_t index, PageRange run) {
    if (!watcher_.pin_test().finds_a_pin(run)) return;
    for (PageNumber page = run.first; page != run.end; ++page, ++index) {
      if (run.pages() > 1 && !watcher_.pin_test().finds_a_pin(PageRange::one(page))) continue;
      allow_writes(index);
      keep(index);
      set &= ~bit(index);
    }
  });
  return set;
}

// Returns those that have been copied.
Evictor::Set Evictor::copy(Set set) {
  for_each(set, [&](size_t index) {
    victims_[index].contents = frames_.take_frame();
    std::memset(victims_[index].contents.data, 0, page_bytes);  // which is what a missing page holds
  });
  Set copied = 0;
  run_unhindered(0, [&] { copied = read_contents(set); });
  for_each(set & ~copied, [&](size_t index) {
    if (!is_present(victims_[index].page)) return note_missing(index);
    allow_writes(index);  // the program has made it unreadable
    keep(index);
  });
  return keep_changing(copied);
}

// Not by memcpy(), since a page may be missing or unreadable. Returns those that were read.
Evictor::Set Evictor::read_contents(Set set) {
  Set read = 0;
  while (set != 0) {
    std::array<iovec, dilos::max_batch> frames{};
    std::array<iovec, dilos::max_batch> pages{};
    size_t count = 0;
    for_each(set, [&](size_t index) {
      frames[count] = {victims_[index].contents.data, page_bytes};
      pages[count++] = {PageRange::one(victims_[index].page).start(), page_bytes};
    });
    i64 bytes = raw_syscall(SYS_process_vm_readv, gettid(), frames.data(), count, pages.data(), count, 0);
    if (bytes < 0 && bytes != -EFAULT) stop_program("copy a far page with process_vm_readv", bytes);
    for (; bytes > 0; bytes -= page_bytes, set &= set - 1) read |= bit(std::countr_zero(set));
    set &= set - 1;  // the one that failed
  }
  return read;
}

// Linux discards a freed page only if nobody holds it and nobody has dirtied it since, as every holder but
// io_uring does when it lets go. So a copy that is taken after MADV_FREE is final if the page then goes. Our
// references keep Linux from discarding it before that copy. Returns those that have gone.
Evictor::Set Evictor::discard_unless_pinned(Set set) {
  std::optional<PageReferences> references;  // in the descriptor table of the thread that runs the jobs
  bool are_held = true;
  run_unhindered(0, [&] {
    references.emplace();
    for_each_run(set, [&](size_t /*index*/, PageRange run) { are_held &= references->add(run); });
    if (!are_held) references.reset();
  });
  if (!are_held) set = copy_again_unless_pinned(set);
  set = keep_changing(set);
  run_unhindered(set, [&] {
    advise(set, MADV_FREE);
    read_contents(set);
    references.reset();
    for_each_run(set, [](size_t /*index*/, PageRange run) {
      raw_syscall(SYS_madvise, run.start(), run.bytes(), MADV_PAGEOUT);  // of which Linux makes no report
    });
  });

  Set read_only = 0;
  for_each(present(set), [&](size_t index) {
    set &= ~bit(index);
    if (is_changing(index) || claim_by_writing(index)) return keep(index);
    read_only |= bit(index);
  });
  // These cannot be saved from MADV_FREE, so they have to leave unless they are pinned. The attempt has
  // unprotected them, and the program may have made one writable since.
  return read_only == 0 ? set : set | copy_again_unless_pinned(protect(read_only));
}

// For protected pages. Returns those whose copies are now final.
Evictor::Set Evictor::copy_again_unless_pinned(Set set) {
  set = keep_pinned(set);
  run_unhindered(0, [&] { read_contents(set); });
  return set;
}

// Pages that have been discarded are dropped as well, in case Linux has swapped one out instead.
void Evictor::drop(Set set) {
  if (set == 0) return;
  bool dropped = true;
  if (watcher_.is_told_of_changes()) {
    while (dropped && set != 0) {
      run_unhindered(set, [&] { dropped = advise(set, MADV_DONTNEED); });
      if (dropped) set = userfault_.kernel_has_move() ? 0 : keep_changing(present(set));  // those skipped
    }
  } else {
    std::array<iovec, dilos::max_batch> runs{};
    size_t count = 0;
    for_each_run(set, [&](size_t /*index*/, PageRange run) { runs[count++] = {run.start(), run.bytes()}; });
    dropped = userfault_.drop(std::span(runs).first(count));
  }
  if (dropped) return;
  for_each(present(set), [&](size_t index) {  // the program has locked them
    if (victims_[index].dirty) allow_writes(index);
    keep(index);
  });
}

Evictor::Set Evictor::present(Set set) {
  Set found = 0;
  for_each_run(set, [&](size_t index, PageRange run) {
    std::array<u8, dilos::max_batch> flags{};
    const bool is_mapped = raw_syscall(SYS_mincore, run.start(), run.bytes(), flags.data()) == 0;
    for (size_t page = 0; page < run.pages(); ++page) {
      if (is_mapped ? (flags[page] & 1) != 0 : is_present(run.first + page)) found |= bit(index + page);
    }
  });
  return found;
}

bool Evictor::is_changing(size_t index) {
  return messages_ != nullptr && messages_->is_changing(victims_[index].page);
}

void Evictor::keep(size_t index) {
  Victim& victim = victims_[index];
  if (victim.contents.data != nullptr) frames_.release_frame(std::exchange(victim.contents, {}));
  victim.fate = Fate::kept;
}

void Evictor::allow_writes(size_t index) {
  while (userfault_.set_writable(PageRange::one(victims_[index].page), true).error == -EAGAIN) {
    watcher_.let_change_finish();
  }
}

// Adds zero to a word of a dirty page, which ends its sharing with a child and cancels MADV_FREE. A futex
// does that atomically, and fails where an instruction would fault.
bool Evictor::claim_by_writing(size_t index) {
  allow_writes(index);
  const PageRange page = PageRange::one(victims_[index].page);
  const u32 no_waiters = 0;
  return raw_syscall(SYS_futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0, 0, page.start(),
                     FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
}

void Evictor::note_missing(size_t index) {
  if (messages_ == nullptr) report_lost_page(victims_[index].page);
  keep(index);
  victims_[index].fate = Fate::zeros;  // the program has emptied or unmapped it
}

}  // namespace farseal::linux_host
