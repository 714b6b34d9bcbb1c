// Saving the bytes of dirty pages that cannot leave by UFFDIO_MOVE.
#include <cstring>

#include "linux/evictor.h"
#include "linux/page_references.h"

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

// Returns those whose copies are final. MADV_FREE cannot be undone on a page that we cannot write, so such a
// page gets the slower test for a pin.
Evictor::Set Evictor::copy_unless_pinned(Set set) {
  Set tested = 0;
  for_each(set, [&](size_t index) { tested |= claim_by_writing(index) ? 0 : bit(index); });
  set = protect(set);
  tested = watcher_.pin_test().is_needed() ? set : set & tested;
  if (tested != 0 && !watcher_.pin_test().is_allowed()) tested = 0;
  set = copy((set & ~tested) | keep_pinned(tested), tested);
  return (set & ~tested) == 0 ? set : (set & tested) | discard_unless_pinned(set & ~tested);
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

// Nobody can newly pin a protected page for writing, so the others' bytes are final. Returns those.
Evictor::Set Evictor::keep_pinned(Set set) {
  for_each_run(set, [&](size_t index, PageRange run) {
    if (!PinTest::finds_a_pin(run)) return;
    for (PageNumber page = run.first; page != run.end; ++page, ++index) {
      if (run.pages() > 1 && !PinTest::finds_a_pin(PageRange::one(page))) continue;
      allow_writes(index);
      keep(index);
      set &= ~bit(index);
    }
  });
  return set;
}

// Returns those that have been copied.
Evictor::Set Evictor::copy(Set set, Set unpinned) {
  for_each(set, [&](size_t index) {
    victims_[index].contents = frames_.take(share_);
    std::memset(victims_[index].contents.data, 0, page_bytes);  // which is what a missing page holds
  });
  Set copied = 0;
  run_unhindered(0, [&] { copied = read_contents(set); });
  copied |= read_unreadable(set & unpinned & ~copied);
  for_each(set & ~copied, [&](size_t index) {
    if (!is_present(victims_[index].page)) return note_missing(index);
    allow_writes(index);  // the program has made it unreadable
    keep(index);
  });
  return keep_changing(copied);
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

// Linux discards a freed page only if nobody holds it and nobody has dirtied it since, as every holder but
// io_uring and 9p does when it lets go. So a copy that is taken after MADV_FREE is final if the page then
// goes. Our references keep Linux from discarding it before that copy. Returns those that have gone.
Evictor::Set Evictor::discard_unless_pinned(Set set) {
  std::optional<PageReferences> references;  // in the descriptor table of the thread that runs the jobs
  bool are_held = true;
  bool is_forbidden = false;
  run_unhindered(0, [&] {
    references.emplace();
    for_each_run(set, [&](size_t /*index*/, PageRange run) { are_held &= references->add(run); });
    is_forbidden = references->is_forbidden();
    if (!are_held) references.reset();
  });
  if (!are_held && !watcher_.pin_test().is_allowed()) {
    if (is_forbidden)
      stop_program(
          Text("a page that Linux cannot move is safe to evict only with vmsplice() or mbind(), and this "
               "process may use neither"));
    for_each(set, [this](size_t index) {
      allow_writes(index);
      keep(index);
    });
    return 0;
  }
  if (!are_held) set = copy_again_unless_pinned(set);
  set = keep_changing(set);
  const Set freed = unlocked(set);
  run_unhindered(freed, [&] {
    advise(freed, MADV_FREE);
    read_contents(set);
    references.reset();
    for_each_run(freed, [](size_t /*index*/, PageRange run) {
      raw_syscall(SYS_madvise, run.start(), run.bytes(), MADV_PAGEOUT);  // of which Linux makes no report
    });
  });

  Set read_only = 0;
  for_each(present(set), [&](size_t index) {
    set &= ~bit(index);
    if (is_changing(index) || claim_by_writing(index)) return keep(index);
    read_only |= bit(index);
  });
  // These have just become read-only and cannot be saved from MADV_FREE, so they have to leave unless they
  // are pinned. The attempt has unprotected them, and the program may have made one writable since.
  return read_only == 0 ? set : set | copy_again_unless_pinned(protect(read_only));
}

// For protected pages. Returns those whose copies are now final.
Evictor::Set Evictor::copy_again_unless_pinned(Set set) {
  set = keep_pinned(set);
  run_unhindered(0, [&] { read_contents(set); });
  return set;
}

}  // namespace farseal::linux_host
