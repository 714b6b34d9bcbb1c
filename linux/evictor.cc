#include "linux/evictor.h"

#include <linux/futex.h>

#include <cstring>

namespace farseal::linux_host {
namespace {

using dilos::Victim;
using posix::raw_syscall;
using Fate = Victim::Fate;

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

// A job's advice may have reached a mapping that came meanwhile, after the program had written to it.
void Evictor::stop_if_mapped_over(Set emptied) {
  for_each(emptied, [&](size_t index) {
    const PageRange page = PageRange::one(victims_[index].page);
    if (!messages_->is_being_unmapped(page.first) ||
        raw_syscall(SYS_msync, page.start(), page_bytes, MS_ASYNC) != 0)
      return;
    stop_program(
        Text("the program mapped other memory over the far page at ", Hex{page.address()},
             " just as that page was evicted, which is safe only for a writable page from Linux 6.8"));
  });
}

// Within a job. False if Linux refused any page. If another thread splits the mapping while a call waits for
// its report to be read, recent kernels report a part again, which we would take for the program's doing. So
// there a run goes page by page. Older kernels skip that part.
bool Evictor::discard(Set set) {
  const bool goes_singly = watcher_.is_told_of_changes() && userfault_.kernel_has_move();
  bool succeeded = true;
  for_each_run(set, [&](size_t /*index*/, PageRange run) {
    for (const u64 step = goes_singly ? 1 : run.pages(); !run.empty(); run.first += step)
      succeeded &= watcher_.discard({run.first, run.first + step}) == 0;
  });
  return succeeded;
}

// Linux refuses advice on a locked page without a report, so one of the program's would be taken for ours.
Evictor::Set Evictor::unlocked(Set set) {
  const auto has_lock = [](PageRange range) {
    return raw_syscall(SYS_msync, range.start(), range.bytes(), MS_INVALIDATE) == -EBUSY;
  };
  for_each_run(set, [&](size_t index, PageRange run) {
    if (!has_lock(run)) return;
    for (; !run.empty(); ++run.first, ++index)
      set &= has_lock(PageRange::one(run.first)) ? ~bit(index) : ~Set{0};
  });
  return set;
}

void Evictor::evict(std::span<Victim> victims) {
  victims_ = victims;
  Set dirty = 0;
  Set clean = 0;
  for (size_t index = 0; index < victims.size(); ++index) {
    if (victims[index].fate == Fate::evicted) (victims[index].dirty ? dirty : clean) |= bit(index);
  }
  if (watcher_.mode() == FaultMode::signal_first) {
    drop(copy_unshared(dirty));
    std::array<iovec, dilos::max_batch> room{};
    return watcher_.drop_later(runs_of(clean, room));
  }
  if (userfault_.can_move()) {
    // Dropping clean pages is quicker, unless each drop is a message.
    const Set left = move_out(watcher_.is_told_of_changes() ? dirty | std::exchange(clean, 0) : dirty);
    clean |= left & ~dirty;
    dirty &= left;
  }
  if (dirty != 0) dirty = copy_unless_pinned(dirty);
  drop(keep_changing(dirty | clean));
}

// Returns those that have to leave in another way.
Evictor::Set Evictor::move_out(Set set) {
  if (set == 0) return 0;
  const PageRange scratch = watcher_.scratch();
  Set left = 0;
  Set moved = 0;
  const auto take_moved = [&](size_t index) { moved |= victims_[index].dirty ? bit(index) : 0; };
  const auto after_refusal = [&](size_t index, i64 error) {
    if (error == -EEXIST && !is_present(victims_[index].page)) {
      take_moved(index);  // a run can go further than it says
    } else if (error == -ENOENT) {
      note_missing(index);
    } else if (error == -EINVAL || (error == -EBUSY && may_be_shared_ && !victims_[index].dirty)) {
      left |= bit(index);  // invalid is a protection other than the scratch pages'
    } else if (error == -EBUSY || error == -EEXIST || error == -ENOMEM) {
      if (may_be_shared_ && victims_[index].dirty) unshare(index);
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
        for (size_t done = 0; done < result.pages_done; ++done) take_moved(index + done);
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
  if (moved != 0) copy_moved(moved);
  watcher_.empty_scratch();
  return left;
}

void Evictor::copy_moved(Set set) {
  for_each(set, [this](size_t index) { victims_[index].contents = frames_.take(share_); });
  const auto copy = [&] {
    for_each(set, [this](size_t index) {
      std::memcpy(victims_[index].contents.data, watcher_.scratch().start() + index * page_bytes, page_bytes);
    });
  };
  if (!watcher_.pin_test().applies_to_moved_pages()) return copy();
  if (!PinTest::is_allowed()) stop_program(Text(PinTest::refusal));
  do {
    set = put_back_held(set);
  } while (!PinTest::runs_without_a_fault(copy));
}

// Moved pages lie side by side, so one test usually serves for all. Returns the others.
Evictor::Set Evictor::put_back_held(Set set) {
  const PageNumber first = watcher_.scratch().first;
  if (set == 0 ||
      !PinTest::finds_a_pin_in_scratch({first + std::countr_zero(set), first + std::bit_width(set)}))
    return set;
  return keep_if(set, [this](size_t index) { return put_back_if_held(index); });
}

// Not once the program has emptied or unmapped the page, whose bytes must then stay gone.
bool Evictor::put_back_if_held(size_t index) {
  const PageRange moved = PageRange::one(watcher_.scratch().first + index);
  for (const HolderWait wait; !is_changing(index) && PinTest::finds_a_pin_in_scratch(moved);) {
    const i64 error = userfault_.move(moved, victims_[index].page).error;
    if (error == 0) return true;
    watcher_.let_change_finish();
    if (error != -EAGAIN && !wait.goes_on())
      stop_program(HolderWait::cannot_put_back(victims_[index].page * page_bytes));
  }
  return false;
}

// After MADV_FREE the program may have written such a page again, and after mmap() it is not ours to touch.
// Returns the others.
Evictor::Set Evictor::keep_changing(Set set) {
  return keep_if(set, [this](size_t index) { return is_changing(index); });
}

void Evictor::drop(Set set) {
  if (set == 0) return;
  bool dropped = true;
  if (watcher_.is_told_of_changes()) {
    while (dropped && set != 0) {
      const Set asked = unlocked(set);
      run_unhindered(asked, [&] { dropped = discard(asked) && asked == set; });
      if (dropped) set = userfault_.kernel_has_move() ? 0 : keep_changing(present(set));  // those skipped
    }
  } else {
    std::array<iovec, dilos::max_batch> room{};
    dropped = userfault_.drop(runs_of(set, room));
  }
  if (dropped) return;
  for_each(present(set), [&](size_t index) {  // the program has locked them
    if (victims_[index].dirty) allow_writes(index);
    keep(index);
  });
}

std::span<const iovec> Evictor::runs_of(Set set, std::span<iovec, dilos::max_batch> room) {
  size_t count = 0;
  for_each_run(set, [&](size_t /*index*/, PageRange run) { room[count++] = {run.start(), run.bytes()}; });
  return room.first(count);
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
  if (victim.contents.data != nullptr) frames_.release(std::exchange(victim.contents, {}));
  victim.fate = Fate::kept;
}

void Evictor::allow_writes(size_t index) {
  while (userfault_.set_writable(PageRange::one(victims_[index].page), true).error == -EAGAIN) {
    watcher_.let_change_finish();
  }
}

// Adds zero to a word of a dirty page, which ends its sharing with a child. A futex does that atomically, and
// fails where an instruction would fault.
void Evictor::unshare(size_t index) {
  const auto add_zero = [start = PageRange::one(victims_[index].page).start()] {
    const u32 no_waiters = 0;
    return raw_syscall(SYS_futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0, 0, start,
                       FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
  };
  if (add_zero()) return;
  allow_writes(index);
  add_zero();
}

void Evictor::note_missing(size_t index) {
  if (messages_ == nullptr) report_lost_page(victims_[index].page);
  keep(index);
  victims_[index].fate = Fate::zeros;  // the program has emptied or unmapped it
}

}  // namespace farseal::linux_host
