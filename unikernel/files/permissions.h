// What the current thread may do to an inode. Root may do anything but execute a file that nobody can.
#pragma once

#include <unistd.h>

#include "unikernel/files/inode.h"
#include "unikernel/process/credentials.h"

namespace farseal::kernel {

// `wanted` is made of R_OK, W_OK and X_OK.
bool may_access(const Inode& inode, int wanted);
// The same for access(), which asks about the real user and group.
bool real_user_may_access(const Inode& inode, int wanted);
// Whether the thread may set the inode's mode and times.
bool is_owner(const Inode& inode);
// An id of -1 is left alone.
bool may_change_owner(const Inode& inode, int user, int group);
// Whether the inode's name may be removed from the folder, or replaced. Returns 0 or -errno.
i64 check_removal(const Inode& folder, const Inode& inode);

}  // namespace farseal::kernel
