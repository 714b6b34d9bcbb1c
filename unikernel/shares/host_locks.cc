#include "unikernel/shares/host_locks.h"

#include <sys/file.h>

#include "unikernel/shares/cached_pages.h"
#include "unikernel/shares/host_inode.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

void describe_range(HostCall& call, int type, u64 start, u64 end) {
  call->flags = type;
  call->offset = start;
  call->length = end == RecordLock::endless ? 0 : end - start;
}

i64 ask_for_file(const HostHandle& opened, int operation) {
  HostCall call;
  call->flags = operation;
  return call.make(ShareOperation::lock_file, opened);
}

}  // namespace

i64 HostLocks::lock_file(HostHandle& opened, int operation) {
  if (std::exchange(opened.was_locked, operation != LOCK_UN)) CachedPages::write_back_all();
  const i64 error = ask_for_file(opened, operation);
  if (error == 0 && operation != LOCK_UN) CachedPages::drop_all_shared(host_.cache);
  return error;
}

i64 HostLocks::set(int type, u64 start, u64 end) const {
  HostCall call;
  describe_range(call, type, start, end);
  const i64 error = call.make(ShareOperation::lock_range, *holder_);
  return error == -EBADF ? -ENOLCK : error;
}

i64 HostLocks::take_whole_file() {
  const i64 error = set(F_WRLCK, 0, RecordLock::endless);
  holds_whole_file_ = error == 0;
  return error;
}

i64 HostLocks::take(HostHandle& opened, const RecordLock& wanted) {
  if (holds_whole_file_) return 0;
  // The file's mode may allow less than it did when it was opened.
  if (!holder_ || (holder_is_borrowed_ && !holds_any_)) {
    holder_is_borrowed_ = host_.is_read_only() || host_.open(O_RDWR, holder_) != 0;
    if (holder_is_borrowed_) holder_ = &opened;
  }
  if (holds_any_) CachedPages::write_back_all();  // this may turn a write lock into a read lock
  const bool takes_stores = host_.cache != nullptr && host_.cache->takes_stores();
  if (const i64 error = takes_stores ? take_whole_file() : set(wanted.type, wanted.start, wanted.end)) {
    if (holder_is_borrowed_ && !holds_any_) holder_ = nullptr;
    return error;
  }
  holds_any_ = true;
  CachedPages::drop_all_shared(host_.cache);
  return 0;
}

i64 HostLocks::release(u64 start, u64 end) {
  const Locks* table = host_.inode.locks;
  if (!holds_any_ || (holds_whole_file_ && table->has_records())) return 0;
  CachedPages::write_back_all();
  if (!table->has_records()) {
    if (const i64 error = set(F_UNLCK, 0, RecordLock::endless)) return error;
    holds_any_ = holds_whole_file_ = false;
    if (holder_is_borrowed_) holder_ = nullptr;
    return 0;
  }
  while (start < end) {
    const auto [gap_start, gap_end] = table->first_gap(start);
    if (gap_start >= end) break;
    if (const i64 error = set(F_UNLCK, gap_start, std::min(gap_end, end))) return error;
    start = gap_end;
  }
  return 0;
}

i64 HostLocks::test(const HostHandle& opened, RecordLock& wanted) const {
  HostCall call;
  describe_range(call, wanted.type, wanted.start, wanted.end);
  if (const i64 error = call.make(ShareOperation::test_range, holder_ ? *holder_ : opened)) return error;
  const auto found = load<struct flock>(call.data().data());
  wanted.type = found.l_type;
  wanted.start = found.l_start;
  wanted.end = found.l_len == 0 ? RecordLock::endless : wanted.start + found.l_len;
  return 0;
}

void HostLocks::tidy() {
  const Turn turn(changing);
  release(0, RecordLock::endless);
}

i64 HostLocks::prepare_for_stores() {
  const Turn turn(changing);
  return holds_any_ && !holds_whole_file_ ? take_whole_file() : 0;
}

}  // namespace farseal::kernel
