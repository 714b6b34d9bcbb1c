// The part of CachedPages that takes the program's stores to the host.
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/shares/cached_pages.h"
#include "unikernel/shares/shares.h"

namespace farseal::kernel {
namespace {

constexpr u64 write_back_pause_ns = 5 * ns_per_second;  // as Linux's dirty_writeback_centisecs
// A fault on the same file waits while this much is written.
constexpr u64 write_back_piece = 64 * page_bytes;

constinit WaitQueue awaiting_stores;

// Nothing preempts the kernel, and a call that the launcher serves quickly never sleeps.
void share_the_core() {
  static constinit u64 turn_ends_ns = 0;
  if (monotonic_ns() < turn_ends_ns) return;
  yield_core();
  turn_ends_ns = monotonic_ns() + time_slice_of(current_thread());
}

}  // namespace

// False if there is no room.
bool CachedPages::make_dirty(CachedPage& page) {
  if (page.is_dirty()) return true;
  page.original = page_pool().take_spare();
  if (page.original == nullptr) return false;
  __builtin_memcpy(page.original->frame, page.frame, page_bytes);
  clean_.remove(page);
  dirty_.push_back(page);
  page.dirtied_ns = monotonic_ns();
  awaiting_stores.wake_first();
  page.for_launcher->frames = {for_rnic(page.original->frame).address, for_rnic(page.frame).address};
  page.for_launcher->offset = page.offset;
  page.for_launcher->handle = writer_->number;
  page.for_launcher->is_in_use.store(1, std::memory_order_release);
  return true;
}

void CachedPages::make_clean(CachedPage& page) {
  page.for_launcher->is_in_use.store(0, std::memory_order_release);
  page_pool().release_spare(*std::exchange(page.original, nullptr));
  dirty_.remove(page);
  clean_.push_back(page);
}

// Writes the dirty page at `offset`, with such of its dirty neighbours as reach into the range.
i64 CachedPages::write_run(u64 offset, u64 start, u64 end) {
  const auto dirty_at = [&](u64 place) {
    CachedPage* page = place + page_bytes > start && place < end ? find(place) : nullptr;
    return page != nullptr && page->is_dirty() ? page : nullptr;
  };
  constexpr u64 most = longest_run / 2;
  while (offset % most != 0 && dirty_at(offset - page_bytes) != nullptr) offset -= page_bytes;
  HostCall call;
  u64 bytes = 0;
  for (; bytes < most && dirty_at(offset + bytes) != nullptr; bytes += page_bytes) {
    const CachedPage& page = *find(offset + bytes);
    __builtin_memcpy(&call.data()[2 * bytes], page.original->frame, page_bytes);
    __builtin_memcpy(&call.data()[2 * bytes + page_bytes], page.frame, page_bytes);
  }
  call->offset = offset;
  call->length = 2 * bytes;
  if (const i64 error = call.make(ShareOperation::write_back, *writer_)) return error;
  for (u64 done = 0; done < bytes; done += page_bytes) make_clean(*find(offset + done));
  return 0;
}

// The pages have been taken back.
i64 CachedPages::write_dirty(u64 start, u64 end) {
  for_each_in(dirty_, start, end, [&](CachedPage& page) {
    dirty_.remove(page);
    dirty_.insert_after(nullptr, page);
  });
  while (!dirty_.empty() && dirty_.front()->offset + page_bytes > start && dirty_.front()->offset < end) {
    if (const i64 error = write_run(dirty_.front()->offset, start, end)) return error;
  }
  return 0;
}

i64 CachedPages::write_back(u64 start, u64 end) {
  if (dirty_.empty()) return 0;
  const Turn turn(using_pages);
  take_back(start, end, true);
  return write_dirty(start, end);
}

i64 CachedPages::synchronise(u64 start, u64 end, int flags) {
  const Ref<HostHandle> writer = writer_;
  {
    const Turn turn(using_pages);
    take_back(start, end, true);
    if (const i64 error = (flags & MS_INVALIDATE) != 0 ? drop(start, end) : write_dirty(start, end))
      return error;
  }
  if ((flags & MS_SYNC) == 0 || !writer) return 0;
  HostCall call(HostCall::Pace::lingering);
  call->flags = O_DSYNC;
  return call.make(ShareOperation::sync, *writer);
}

void CachedPages::write_back_all() {
  for_each_file([](CachedPages& pages) { pages.stop_on(pages.write_back()); });
}

// A page that the host cannot take stays dirty, so msync(), fsync() or the program's end will name the cause.
void CachedPages::write_stores_before(u64 time_ns) {
  while (!dirty_.empty() && dirty_.front()->dirtied_ns < time_ns) {
    const u64 start = round_down(dirty_.front()->offset, write_back_piece);
    if (write_back(start, start + write_back_piece) != 0) return;
    share_the_core();
  }
}

// It sets no timer while all pages are clean, since any timer keeps the kernel from reporting a deadlock.
void CachedPages::keep_writing_back(adios::Unithread& /*thread*/) {
  const KernelLocked locked;
  while (true) {
    if (files.find([](const CachedPages& pages) { return !pages.dirty_.empty(); }) == nullptr)
      awaiting_stores.wait(Sleep::through_signals);
    sleep_until(monotonic_ns() + write_back_pause_ns, Sleep::through_signals);
    for_each_file([now = monotonic_ns()](CachedPages& pages) { pages.write_stores_before(now); });
    tidy_shares();  // this thread may have been a file's last user
  }
}

bool CachedPages::start_writing_back() {
  static constinit Thread* thread = nullptr;
  if (thread != nullptr) return true;
  thread = create_kernel_thread();
  if (thread != nullptr) start_thread(*thread, keep_writing_back);
  return thread != nullptr;
}

// Other cores may still be running the program, so every store is stopped before any is written.
void CachedPages::write_back_for_good() {
  {
    const ChangingMappings changing;
    for (CachedPages& pages : files) pages.take_back(0, endless, true);
  }
  for (CachedPages& pages : files) pages.stop_on(pages.write_dirty(0, endless));
}

}  // namespace farseal::kernel
