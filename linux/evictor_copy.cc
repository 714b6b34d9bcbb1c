// Saving the bytes of dirty pages that cannot leave by UFFDIO_MOVE.
#include <cstring>

#include "linux/evictor.h"

namespace farseal::linux_host {

using posix::raw_syscall;

// While the program has one thread, which is this one, and has made no system call on a region. Nothing there
// can be pinned, missing or unreadable, and nobody can write meanwhile.
Evictor::Set Evictor::copy_unshared(Set set) {
  for_each(set, [&](size_t index) {
    if (const Set later = set >> index >> 1; later != 0)  // its TLB miss overlaps this copy
      __builtin_prefetch(PageRange::one(victims_[index + 1 + std::countr_zero(later)].page).start());
    victims_[index].contents = frames_.take(share_);
    std::memcpy(victims_[index].contents.data, PageRange::one(victims_[index].page).start(), page_bytes);
  });
  return set;
}

// Returns those whose copies are final.
Evictor::Set Evictor::copy_unless_pinned(Set set) {
  const bool tests = watcher_.pin_test().applies_to_copied_pages();
  if (tests && !PinTest::is_allowed()) {
    if (!userfault_.can_move()) stop_program(Text(PinTest::refusal));
    for_each(set, [this](size_t index) { keep(index); });  // those with the usual protection can still leave
    return 0;
  }
  if (tests && watcher_.pin_test().protection_parts_page_from_holder()) {
    const Set pinned = find_pinned(set);
    for_each(pinned, [this](size_t index) { keep(index); });
    set &= ~pinned;
  }
  set = protect(set);
  for_each(set, [&](size_t index) {
    victims_[index].contents = frames_.take(share_);
    std::memset(victims_[index].contents.data, 0, page_bytes);  // which is what a missing page holds
  });
  Set copied = 0;
  const auto copy = [&] {
    bool were_mapped = false;
    run_unhindered(
        0, [&] { were_mapped = PinTest::runs_without_a_fault([&] { copied = read_contents(set); }); });
    return PinTest::runs_without_a_fault([&] { copied |= read_unreadable(set & ~copied); }) && were_mapped;
  };
  copy();  // before the test too, or another thread's fault could map a page that the test has passed over
  for (bool is_final = !tests; !is_final; is_final = copy()) set = keep_pinned(set);
  for_each(set & ~copied, [&](size_t index) {
    if (!is_present(victims_[index].page)) return note_missing(index);
    allow_writes(index);  // the program has made it unreadable
    keep(index);
  });
  return keep_changing(copied);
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

Evictor::Set Evictor::find_pinned(Set set) {
  Set pinned = 0;
  for_each_run(set, [&](size_t index, PageRange run) {
    if (!PinTest::finds_a_pin(run)) return;
    for (PageNumber page = run.first; page != run.end; ++page, ++index)
      pinned |= run.pages() == 1 || PinTest::finds_a_pin(PageRange::one(page)) ? bit(index) : 0;
  });
  return pinned;
}

// Nobody can newly pin a protected page for writing, so the others' bytes are final. Returns those.
Evictor::Set Evictor::keep_pinned(Set set) {
  Set pinned = find_pinned(set);
  for (const HolderWait wait; pinned != 0 && watcher_.pin_test().protection_parts_page_from_holder();) {
    if (!wait.goes_on())
      stop_program(HolderWait::cannot_unprotect(victims_[std::countr_zero(pinned)].page * page_bytes));
    watcher_.let_change_finish();
    set = keep_changing(set);  // an unmapped page fails the test too
    pinned = find_pinned(pinned & set);
  }
  for_each(pinned, [this](size_t index) {
    allow_writes(index);
    keep(index);
  });
  return set & ~pinned;
}

// A page may have been writable only on a guess, and PROT_NONE all along. Returns those that were read.
Evictor::Set Evictor::read_unreadable(Set set) {
  if (set == 0) return 0;
  const int memory = own_memory_.descriptor();
  for_each(set, [&](size_t index) {
    const dilos::Victim& victim = victims_[index];
    if (raw_syscall(SYS_pread64, memory, victim.contents.data, page_bytes, victim.page * page_bytes) !=
        page_bytes)
      set &= ~bit(index);
  });
  return set;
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

}  // namespace farseal::linux_host
