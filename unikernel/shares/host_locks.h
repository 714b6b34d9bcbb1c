// Makes the program's locks on a shared file hold on the host too.
//
// A lock is also when mapped pages pass between the guest and the host: the guest's stores are written before
// any lock is given up, and its copies are dropped after any is taken.
#pragma once

#include "unikernel/files/inode.h"
#include "unikernel/files/locks.h"
#include "unikernel/shares/host_call.h"

namespace farseal::kernel {

class HostInode;

// One open file on the host holds all the record locks that the guest's table has, whoever owns them there.
// The methods sleep, and give 0 or -errno. None waits for another holder: that is -EAGAIN.
class HostLocks {
 public:
  explicit HostLocks(HostInode& host) : host_(host) {}

  // flock(), with LOCK_SH, LOCK_EX or LOCK_UN.
  i64 lock_file(HostHandle& opened, int operation);

  // These two need `changing`. The first comes before a change to the table, and the second after one.
  i64 take(const File& file, const RecordLock& wanted);
  i64 release(u64 start, u64 end);
  // Replaces `wanted` with a lock that is in its way, or gives it the type F_UNLCK.
  i64 test(HostHandle& opened, RecordLock& wanted) const;
  // Releases whatever the table no longer has.
  void tidy();

  // Processes that lock parts of a file and map it for writing expect to see each other's stores at once, as
  // SQLite does with a WAL's index. They cannot, so then any lock of the guest's covers the whole file.
  i64 prepare_for_stores();

  Turnstile changing;

 private:
  i64 find_holder(bool can_write, HostHandle* fallback);
  i64 take_whole_file();

  HostInode& host_;
  Ref<HostHandle> holder_;  // null while there are no locks
  bool holder_can_write_ = false;
  bool holds_whole_file_ = false;
};

}  // namespace farseal::kernel
