// What makes an inode one of a shared folder's. It lasts only while the program uses it, and nothing about it
// is taken from an earlier call: the host may have changed it since.
#pragma once

#include <sys/statfs.h>

#include "unikernel/shares/host_locks.h"

namespace farseal::kernel {

class CachedPages;

// What the launcher has said of a file.
struct HostFacts {
  Ref<HostHandle> handle;
  u32 share;
  const struct stat& status;
};

// The methods that return i64 sleep, and give 0 or -errno.
class HostInode {
 public:
  HostInode(Inode& own, const HostFacts& facts);
  ~HostInode();
  HostInode(const HostInode&) = delete;
  HostInode& operator=(const HostInode&) = delete;

  // The inode that the guest has for that file already, if any.
  static HostInode* find(const HostFacts& facts);

  bool is_read_only() const { return (share_channel().read_only_shares >> share & 1) != 0; }
  void take_status(const struct stat& status);
  i64 refresh();
  // As of the last look-up or refresh().
  void describe(struct stat& status) const;
  i64 describe_file_system(struct statfs& system) const;
  i64 check_access(int wanted) const;
  i64 change_mode(u32 mode) const;
  i64 change_owner(int user, int group) const;
  i64 change_times(const std::array<timespec, 2>& times) const;
  i64 sync_file_system() const;
  i64 open(int flags, Ref<HostHandle>& opened) const;

  // For callers that cannot sleep: has locks and pages that are no longer used given up before the system
  // call returns.
  void tidy_later();
  static bool has_untidy();
  static void tidy_all();

  Inode& inode;
  Ref<HostHandle> handle;
  const u32 share;
  HostLocks locks{*this};
  CachedPages* cache = nullptr;  // a regular file's
  Link<HostInode> in_bucket;
  Link<HostInode> among_untidy;

 private:
  struct stat status_ {};
};

}  // namespace farseal::kernel
