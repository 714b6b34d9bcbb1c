// flock() and fcntl()'s record locks.
#pragma once

#include "unikernel/files/file.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {

struct RecordLock : OnHeap {
  static constexpr u64 endless = u64{1} << 63;

  const File* owner = nullptr;  // null for the process
  int type = F_UNLCK;
  u64 start = 0;
  u64 end = endless;
  Link<RecordLock> link;
};

// An inode's, from its first lock on.
class Locks : public OnHeap {
 public:
  Locks() = default;
  ~Locks();
  Locks(const Locks&) = delete;
  Locks& operator=(const Locks&) = delete;

  bool has_records() const { return !records_.empty(); }
  const RecordLock* find_conflict(const RecordLock& wanted) const;
  // The first range from `start` on that nobody has locked. It starts at `endless` if there is none.
  std::pair<u64, u64> first_gap(u64 start) const;
  // False if the kernel's RAM is too short for set().
  bool make_room();
  // Replaces what that owner has there.
  void set(const RecordLock& wanted);
  // False if it had none.
  bool remove_all_of(const File* owner);

  // flock()'s.
  u32 sharers = 0;
  bool is_exclusive = false;
  WaitQueue waiters;  // for either kind

 private:
  void insert(const RecordLock& lock);

  List<RecordLock> records_;  // by their starts
  List<RecordLock> spare_;
};

// The system calls. `command` is any of F_GETLK, F_SETLK, F_SETLKW and their F_OFD_ forms.
i64 lock_whole_file(File& file, int operation);
i64 lock_records(File& file, int command, u64 address);

// Neither sleeps. The first is for whenever a descriptor is closed, and the second for the end of an open
// inode.
void release_process_locks(const File& file);
void release_own_locks(File& file);

}  // namespace farseal::kernel
