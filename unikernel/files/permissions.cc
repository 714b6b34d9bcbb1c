#include "unikernel/files/permissions.h"

#include <algorithm>

namespace farseal::kernel {
namespace {

bool is_member(u32 own_group, u32 group) {
  return group == own_group || std::ranges::binary_search(credentials().other_groups(), group);
}

bool allows(const Inode& inode, int wanted, u32 user, u32 group, u64 capabilities) {
  const u32 granted = inode.mode >> (inode.user == user ? 6 : is_member(group, inode.group) ? 3 : 0);
  if ((wanted & ~granted) == 0) return true;
  const bool executes = (wanted & X_OK) != 0 && !S_ISDIR(inode.mode);
  if ((capabilities >> CAP_DAC_READ_SEARCH & 1) != 0 && (wanted & W_OK) == 0 && !executes) return true;
  return (capabilities >> CAP_DAC_OVERRIDE & 1) != 0 && (!executes || (inode.mode & 0111) != 0);
}

}  // namespace

bool may_access(const Inode& inode, int wanted) {
  const Credentials& own = credentials();
  return allows(inode, wanted, own.user.for_files, own.group.for_files, own.effective_capabilities);
}

bool real_user_may_access(const Inode& inode, int wanted) {
  const Credentials& own = credentials();
  return allows(inode, wanted, own.user.real, own.group.real,
                own.user.real == 0 ? own.permitted_capabilities : 0);
}

bool is_owner(const Inode& inode) {
  return inode.user == credentials().user.for_files || has_capability(CAP_FOWNER);
}

bool may_change_owner(const Inode& inode, int user, int group) {
  if (has_capability(CAP_CHOWN) || (user == -1 && group == -1)) return true;
  const Credentials& own = credentials();
  return inode.user == own.user.for_files && (user == -1 || static_cast<u32>(user) == inode.user) &&
         (group == -1 || static_cast<u32>(group) == inode.group || is_member(own.group.for_files, group));
}

i64 check_removal(const Inode& folder, const Inode& inode) {
  if (!may_access(folder, W_OK | X_OK)) return -EACCES;
  return (folder.mode & S_ISVTX) == 0 || is_owner(folder) || is_owner(inode) ? 0 : -EPERM;
}

}  // namespace farseal::kernel
