// Asking about an inode and changing it, by path or by descriptor.
#include <linux/magic.h>
#include <sys/statfs.h>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/lost_writes.h"
#include "unikernel/files/permissions.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/memory/paging.h"
#include "unikernel/syscalls/path.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// A socket or a stream has a file and no inode.
struct Subject {
  i64 error = 0;
  Ref<Inode> inode;
  Ref<File> file;
  Ref<OpenedName> name = {};  // for inotify
};

Subject by_descriptor(int descriptor) {
  const Ref<File> file = find_file(descriptor);
  return {file ? 0 : -EBADF, file ? file->inode() : nullptr, file, file ? file->opened_as : nullptr};
}

Subject by_path(int start, u64 address, int flags) {
  Path path(start, address);
  if (path.error() == 0 && path.text().empty() && (flags & AT_EMPTY_PATH) != 0)
    return start == AT_FDCWD ? Subject{0, working_folder().get(), {}} : by_descriptor(start);
  const i64 error = path.find((flags & AT_SYMLINK_NOFOLLOW) != 0 ? Links::not_last : Links::follow);
  return {error, path.found, {}, error == 0 ? name_for_events(path) : nullptr};
}

struct stat status_of(const Subject& subject) {
  struct stat status {};
  subject.inode ? subject.inode->describe(status) : describe(*subject.file, status);
  return status;
}

i64 tell_status(const Subject& subject, u64 address) {
  return subject.error != 0 ? subject.error : reply_with(address, status_of(subject));
}

i64 tell_extended_status(const Subject& subject, u64 address) {
  if (subject.error != 0) return subject.error;
  const struct stat status = status_of(subject);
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
  extended.stx_rdev_major = status.st_rdev >> 8;
  extended.stx_rdev_minor = status.st_rdev & 0xff;
  extended.stx_dev_minor = status.st_dev;
  return reply_with(address, extended);
}

i64 tell_file_system(const Subject& subject, u64 address) {
  struct statfs system {};
  system.f_type = TMPFS_MAGIC;
  system.f_bsize = system.f_frsize = page_bytes;
  system.f_blocks = far_memory().total / page_bytes;
  system.f_bfree = system.f_bavail = far_memory().free / page_bytes;
  system.f_namelen = NAME_MAX;
  return subject.error != 0 ? subject.error : reply_with(address, system);
}

i64 check_access(const Subject& subject, int wanted, int flags = 0) {
  if (subject.error != 0 || (wanted & ~(R_OK | W_OK | X_OK)) != 0)
    return subject.error != 0 ? subject.error : -EINVAL;
  if ((wanted & W_OK) != 0 && subject.inode && subject.inode->origin == Inode::Origin::packed) return -EROFS;
  if (!subject.inode) return (wanted & X_OK) != 0 ? -EACCES : 0;
  return ((flags & AT_EACCESS) != 0 ? may_access : real_user_may_access)(*subject.inode, wanted) ? 0
                                                                                                 : -EACCES;
}

template <typename Change>
i64 change(const Subject& subject, Change apply) {
  if (subject.error != 0 || !subject.inode) return subject.error != 0 ? subject.error : -EPERM;
  apply(*subject.inode);
  subject.inode->changed = file_time_now();
  note_event(subject.name, IN_ATTRIB);
  return 0;
}

i64 change_mode(const Subject& subject, u64 mode) {
  if (subject.error == 0 && subject.inode && !is_owner(*subject.inode)) return -EPERM;
  return change(subject, [=](Inode& inode) { inode.mode = (inode.mode & S_IFMT) | (mode & 07777); });
}

i64 change_owner(const Subject& subject, int user, int group) {
  if (subject.error == 0 && subject.inode && !may_change_owner(*subject.inode, user, group)) return -EPERM;
  return change(subject, [=](Inode& inode) {
    if (user != -1) inode.user = user;
    if (group != -1) inode.group = group;
  });
}

i64 change_times(const Subject& subject, u64 address) {
  std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, UTIME_NOW}}};
  if (address != 0 && !copy_from_program(&times, address, sizeof(times))) return -EFAULT;
  if (subject.error == 0 && subject.inode && !is_owner(*subject.inode)) {
    if (times[0].tv_nsec != UTIME_NOW || times[1].tv_nsec != UTIME_NOW) return -EPERM;
    if (!may_access(*subject.inode, W_OK)) return -EACCES;
  }
  for (timespec& time : times) {
    if (time.tv_nsec == UTIME_NOW) time = file_time_now();
    if (time.tv_nsec != UTIME_OMIT && static_cast<u64>(time.tv_nsec) >= ns_per_second) return -EINVAL;
  }
  return change(subject, [&](Inode& inode) {
    if (times[0].tv_nsec != UTIME_OMIT) inode.accessed = times[0];
    if (times[1].tv_nsec != UTIME_OMIT) inode.modified = times[1];
  });
}

i64 truncate(const Subject& subject, u64 bytes) {
  if (subject.error != 0) return subject.error;
  if (!subject.file && S_ISDIR(subject.inode->mode)) return -EISDIR;
  if (static_cast<i64>(bytes) < 0 || !subject.inode || !S_ISREG(subject.inode->mode) ||
      subject.inode->is_generated() || (subject.file && !subject.file->can_write())) {
    return -EINVAL;
  }
  if (!subject.file && !may_access(*subject.inode, W_OK)) return -EACCES;
  const i64 error = static_cast<RegularFile&>(*subject.inode).resize(bytes);
  if (error == 0) note_event(subject.name, IN_MODIFY);
  return error;
}

i64 truncate(Path path, u64 bytes) {
  const i64 error = path.find();
  return truncate({error != 0 ? error : check_changeable(path), path.found, {}, name_for_events(path)},
                  bytes);
}

// It sets no far memory aside: a memory node that fills up stops the program, whatever fills it.
i64 allocate(const Subject& subject, int mode, u64 offset, u64 bytes) {
  if (subject.error != 0 || !subject.file->can_write()) return -EBADF;
  if (static_cast<i64>(offset) < 0 || static_cast<i64>(bytes) <= 0) return -EINVAL;
  if (subject.file->kind != File::Kind::regular) return -ENODEV;
  if (mode != 0) return mode == FALLOC_FL_KEEP_SIZE ? 0 : -EOPNOTSUPP;
  const i64 error = static_cast<RegularFile&>(*subject.inode).resize(offset + bytes, true);
  if (error == 0) note_event(subject.name, IN_MODIFY);
  return error;
}

}  // namespace

Outcome metadata_syscall(const Syscall& call) {
  const auto opened = [&] { return by_descriptor(call.integer(0)); };
  const auto named = [&](int flags = 0) { return by_path(AT_FDCWD, call[0], flags); };
  const auto at = [&](int flags) { return by_path(call.integer(0), call[1], flags); };
  switch (call.number) {
    case __NR_stat:
      return tell_status(named(), call[1]);
    case __NR_lstat:
      return tell_status(named(AT_SYMLINK_NOFOLLOW), call[1]);
    case __NR_fstat:
      return tell_status(opened(), call[1]);
    case __NR_newfstatat:
      return tell_status(at(call.integer(3)), call[2]);
    case __NR_statx:
      return tell_extended_status(at(call.integer(2)), call[4]);
    case __NR_statfs:
      return tell_file_system(named(), call[1]);
    case __NR_fstatfs:
      return tell_file_system(opened(), call[1]);
    case __NR_access:
      return check_access(named(), call.integer(1));
    case __NR_faccessat:
      return check_access(at(0), call.integer(2));
    case __NR_faccessat2:
      return check_access(at(call.integer(3)), call.integer(2), call.integer(3));
    case __NR_chmod:
      return change_mode(named(), call[1]);
    case __NR_fchmod:
      return change_mode(opened(), call[1]);
    case __NR_fchmodat:
      return change_mode(at(0), call[2]);
    case __NR_chown:
      return change_owner(named(), call.integer(1), call.integer(2));
    case __NR_lchown:
      return change_owner(named(AT_SYMLINK_NOFOLLOW), call.integer(1), call.integer(2));
    case __NR_fchown:
      return change_owner(opened(), call.integer(1), call.integer(2));
    case __NR_fchownat:
      return change_owner(at(call.integer(4)), call.integer(2), call.integer(3));
    case __NR_utimensat:
      return change_times(call[1] == 0 ? opened() : at(call.integer(3)), call[2]);
    case __NR_truncate:
      return truncate(Path(call[0]), call[1]);
    case __NR_ftruncate:
      return truncate(opened(), call[1]);
    case __NR_fallocate:
      return allocate(opened(), call.integer(1), call[2], call[3]);
    default:
      if (call.number >= __NR_setxattr && call.number <= __NR_fremovexattr) return -EOPNOTSUPP;
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
