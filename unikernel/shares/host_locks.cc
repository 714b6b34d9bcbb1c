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

i64 set(HostHandle& holder, int type, u64 start, u64 end) {
  HostCall call;
  describe_range(call, type, start, end);
  const i64 error = call.make(ShareOperation::lock_range, holder);
  return error == -EBADF ? -ENOLCK : error;
}

i64 ask_for_file(HostHandle& opened, int operation) {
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

// A holder that can write would keep the host from executing the file, so there is one only when it is
// needed. `fallback` is for a file whose mode has come to allow less than when it was opened.
i64 HostLocks::find_holder(bool can_write, HostHandle* fallback) {
  if (holder_ && (holder_can_write_ || !can_write)) return 0;
  Ref<HostHandle> next;
  if (host_.open(can_write ? O_RDWR : O_RDONLY, next) != 0) next = fallback;
  if (!next) return -ENOLCK;
  for (u64 start = 0; holder_ && start < RecordLock::endless;) {  // they are all read locks
    const auto [gap_start, gap_end] = host_.inode.locks->first_gap(start);
    if (const i64 error = gap_start > start ? set(*next, F_RDLCK, start, gap_start) : 0) return error;
    start = gap_end;
  }
  if (holder_) set(*holder_, F_UNLCK, 0, RecordLock::endless);
  holder_ = next;
  holder_can_write_ = can_write;
  return 0;
}

i64 HostLocks::take_whole_file() {
  const i64 error = set(*holder_, F_WRLCK, 0, RecordLock::endless);
  holds_whole_file_ = error == 0;
  return error;
}

i64 HostLocks::take(const File& file, const RecordLock& wanted) {
  if (holds_whole_file_) return 0;
  const bool held_any = static_cast<bool>(holder_);
  if (held_any) CachedPages::write_back_all();  // this may turn a write lock into a read lock
  const bool takes_stores = host_.cache != nullptr && host_.cache->takes_stores();
  i64 error = find_holder(file.can_write() || takes_stores, file.host_handle());
  if (error == 0)
    error = takes_stores ? take_whole_file() : set(*holder_, wanted.type, wanted.start, wanted.end);
  if (error != 0 && !held_any) holder_ = nullptr;
  if (error == 0) CachedPages::drop_all_shared(host_.cache);
  return error;
}

i64 HostLocks::release(u64 start, u64 end) {
  const Locks* table = host_.inode.locks;
  if (!holder_ || (holds_whole_file_ && table->has_records())) return 0;
  CachedPages::write_back_all();
  if (!table->has_records()) {
    if (const i64 error = set(*holder_, F_UNLCK, 0, RecordLock::endless)) return error;
    holds_whole_file_ = false;
    holder_ = nullptr;
    return 0;
  }
  while (start < end) {
    const auto [gap_start, gap_end] = table->first_gap(start);
    if (gap_start >= end) break;
    if (const i64 error = set(*holder_, F_UNLCK, gap_start, std::min(gap_end, end))) return error;
    start = gap_end;
  }
  return 0;
}

i64 HostLocks::test(HostHandle& opened, RecordLock& wanted) const {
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
  if (!holder_ || holds_whole_file_) return 0;
  const i64 error = find_holder(true, nullptr);
  return error != 0 ? error : take_whole_file();
}

}  // namespace farseal::kernel
