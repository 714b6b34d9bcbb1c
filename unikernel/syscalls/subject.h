// What a call about an inode names, by a path or by a descriptor.
#pragma once

#include "unikernel/syscalls/path.h"

namespace farseal::kernel {

// A socket or a stream has a file and no inode.
struct Subject {
  // O_PATH's descriptors will do for the first, and not for the second.
  static Subject of_descriptor(int descriptor);
  static Subject of_open_file(int descriptor);
  // Gives -EINVAL for flags beyond AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH and `other_flags`.
  static Subject of_path(int start, u64 address, int flags, int other_flags = 0);
  // `result` is that of the walk.
  static Subject of_walk(const Walk& walk, i64 result);

  // Null unless it is in a shared folder.
  HostInode* host() const { return inode ? inode->host : nullptr; }

  i64 error = 0;
  Ref<Inode> inode = {};
  Ref<File> file = {};
  Ref<OpenedName> name = {};  // for inotify
  bool is_fresh = false;      // the host has only just described it
};

}  // namespace farseal::kernel
