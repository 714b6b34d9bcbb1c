// Asking about an inode, by path or by descriptor.
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "unikernel/files/permissions.h"
#include "unikernel/memory/paging.h"
#include "unikernel/shares/host_inode.h"
#include "unikernel/syscalls/extended_attributes.h"
#include "unikernel/syscalls/subject.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr int flags_for_status = AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE;

i64 find_status(const Subject& subject, struct stat& status) {
  if (subject.error != 0) return subject.error;
  if (const i64 error = subject.host() != nullptr && !subject.is_fresh ? subject.host()->refresh() : 0)
    return error;
  subject.inode ? subject.inode->describe(status) : describe(*subject.file, status);
  return 0;
}

i64 tell_status(const Subject& subject, u64 address) {
  struct stat status {};
  const i64 error = find_status(subject, status);
  return error != 0 ? error : reply_with(address, status);
}

u32 major_of(u64 device) { return device >> 8 & 0xfff; }
u32 minor_of(u64 device) { return (device & 0xff) | (device >> 12 & 0xfff00); }

i64 tell_extended_status(const Syscall& call) {
  const int flags = call.integer(2);
  if ((call.integer(3) & STATX__RESERVED) != 0 || (flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE)
    return -EINVAL;
  struct stat status {};
  if (const i64 error =
          find_status(Subject::of_path(call.integer(0), call[1], flags, flags_for_status), status))
    return error;
  const auto stamp = [](timespec time) {
    return statx_timestamp{time.tv_sec, static_cast<u32>(time.tv_nsec), 0};
  };
  struct statx extended {};
  extended.stx_mask = STATX_BASIC_STATS;
  extended.stx_blksize = status.st_blksize;
  extended.stx_nlink = status.st_nlink;
  extended.stx_uid = status.st_uid;
  extended.stx_gid = status.st_gid;
  extended.stx_mode = status.st_mode;
  extended.stx_ino = status.st_ino;
  extended.stx_size = status.st_size;
  extended.stx_blocks = status.st_blocks;
  extended.stx_atime = stamp(status.st_atim);
  extended.stx_mtime = stamp(status.st_mtim);
  extended.stx_ctime = stamp(status.st_ctim);
  extended.stx_rdev_major = major_of(status.st_rdev);
  extended.stx_rdev_minor = minor_of(status.st_rdev);
  extended.stx_dev_major = major_of(status.st_dev);
  extended.stx_dev_minor = minor_of(status.st_dev);
  return reply_with(call[4], extended);
}

i64 tell_file_system(const Subject& subject, u64 address) {
  constexpr int has_flags = 0x20;  // Linux's ST_VALID
  struct statfs system {};
  system.f_type = TMPFS_MAGIC;
  system.f_bsize = system.f_frsize = page_bytes;
  system.f_blocks = far_memory().total / page_bytes;
  // Local pages will need room there too.
  const u64 local = std::min(far_memory().free, pager().counters().local_bytes.get());
  system.f_bfree = system.f_bavail = (far_memory().free - local) / page_bytes;
  system.f_namelen = NAME_MAX;
  system.f_flags = has_flags | ST_NOSUID | ST_NOATIME;
  const i64 error = subject.host() != nullptr ? subject.host()->describe_file_system(system) : subject.error;
  return error != 0 ? error : reply_with(address, system);
}

i64 check_access(int start, u64 address, int wanted, int flags) {
  if ((wanted & ~(R_OK | W_OK | X_OK)) != 0) return -EINVAL;
  const Subject subject = Subject::of_path(start, address, flags, AT_EACCESS);
  if (subject.error != 0 || wanted == F_OK) return subject.error;
  if (!subject.inode) return (wanted & X_OK) != 0 ? -EACCES : 0;
  if (subject.host() != nullptr) return subject.host()->check_access(wanted);
  if ((wanted & W_OK) != 0 && S_ISREG(subject.inode->mode) && subject.inode->origin == Inode::Origin::packed)
    return -EROFS;
  const auto allows = (flags & AT_EACCESS) != 0 ? may_access : real_user_may_access;
  return allows(*subject.inode, wanted) ? 0 : -EACCES;
}

}  // namespace

Outcome metadata_syscall(const Syscall& call) {
  const auto opened = [&] { return Subject::of_descriptor(call.integer(0)); };
  const auto named = [&](int flags = 0) { return Subject::of_path(AT_FDCWD, call[0], flags); };
  switch (call.number) {
    case __NR_stat:
      return tell_status(named(), call[1]);
    case __NR_lstat:
      return tell_status(named(AT_SYMLINK_NOFOLLOW), call[1]);
    case __NR_fstat:
      return tell_status(opened(), call[1]);
    case __NR_newfstatat:
      return tell_status(Subject::of_path(call.integer(0), call[1], call.integer(3), flags_for_status),
                         call[2]);
    case __NR_statx:
      return tell_extended_status(call);
    case __NR_statfs:
      return tell_file_system(named(), call[1]);
    case __NR_fstatfs:
      return tell_file_system(opened(), call[1]);
    case __NR_access:
      return check_access(AT_FDCWD, call[0], call.integer(1), 0);
    case __NR_faccessat:
      return check_access(call.integer(0), call[1], call.integer(2), 0);
    case __NR_faccessat2:
      return check_access(call.integer(0), call[1], call.integer(2), call.integer(3));
    default:
      return extended_attribute_syscall(call);
  }
}

}  // namespace farseal::kernel
