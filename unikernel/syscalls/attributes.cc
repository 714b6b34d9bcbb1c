// Changing an inode's mode, owner, times and size.
#include <utime.h>

#include "unikernel/files/lost_writes.h"
#include "unikernel/files/permissions.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/shares/host_inode.h"
#include "unikernel/syscalls/subject.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr u64 fchmodat2_number = 452;  // Debian 12's headers lack it

using Times = std::array<timespec, 2>;
constexpr Times both_now{{{0, UTIME_NOW}, {0, UTIME_NOW}}};

// Both return 0 or -errno.
template <typename OnHost, typename Here>
i64 change(const Subject& subject, OnHost on_host, Here here) {
  if (subject.error != 0 || !subject.inode) return subject.error != 0 ? subject.error : -EPERM;
  if (const i64 error = subject.host() != nullptr ? on_host(*subject.host()) : here(*subject.inode))
    return error;
  subject.inode->changed = file_time_now();
  note_event(subject.name, IN_ATTRIB);
  return 0;
}

i64 change_mode(const Subject& subject, u64 mode) {
  if (subject.inode && S_ISLNK(subject.inode->mode)) return -EOPNOTSUPP;
  return change(
      subject, [=](const HostInode& host) { return host.change_mode(mode & 07777); },
      [=](Inode& inode) {
        if (!is_owner(inode)) return -EPERM;
        inode.mode = (inode.mode & S_IFMT) | (mode & 07777);
        return 0;
      });
}

i64 change_owner(const Subject& subject, int user, int group) {
  return change(
      subject, [=](const HostInode& host) { return host.change_owner(user, group); },
      [=](Inode& inode) {
        if (!may_change_owner(inode, user, group)) return -EPERM;
        if (user != -1) inode.user = user;
        if (group != -1) inode.group = group;
        if (!S_ISDIR(inode.mode)) inode.mode &= ~(S_ISUID | ((inode.mode & S_IXGRP) != 0 ? S_ISGID : 0));
        return 0;
      });
}

i64 set_times(Inode& inode, const Times& times) {
  if (!is_owner(inode)) {
    if (times[0].tv_nsec != UTIME_NOW || times[1].tv_nsec != UTIME_NOW) return -EPERM;
    if (!may_access(inode, W_OK)) return -EACCES;
  }
  const timespec now = file_time_now();
  if (times[0].tv_nsec != UTIME_OMIT) inode.accessed = times[0].tv_nsec == UTIME_NOW ? now : times[0];
  if (times[1].tv_nsec != UTIME_OMIT) inode.modified = times[1].tv_nsec == UTIME_NOW ? now : times[1];
  return 0;
}

// With no path, `start` is the file itself.
i64 change_times(int start, u64 path, const Times& times, int flags) {
  if (times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT) return 0;
  const bool is_by_descriptor = path == 0 && start != AT_FDCWD;
  if (is_by_descriptor && flags != 0) return -EINVAL;
  const Subject subject =
      is_by_descriptor ? Subject::of_open_file(start) : Subject::of_path(start, path, flags);
  const auto is_valid = [](timespec time) {
    return time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT ||
           static_cast<u64>(time.tv_nsec) < ns_per_second;
  };
  if (subject.error == 0 && !std::ranges::all_of(times, is_valid)) return -EINVAL;
  return change(
      subject, [&](const HostInode& host) { return host.change_times(times); },
      [&](Inode& inode) { return set_times(inode, times); });
}

i64 change_nanoseconds(int start, u64 path, u64 address, int flags) {
  const std::optional<Times> times = address != 0 ? read_program<Times>(address) : both_now;
  return times ? change_times(start, path, *times, flags) : -EFAULT;
}

i64 change_microseconds(int start, u64 path, u64 address) {
  std::optional<Times> times = address != 0 ? read_program<Times>(address) : both_now;  // a timeval is alike
  if (!times) return -EFAULT;
  for (timespec& time : std::span(*times).first(address != 0 ? 2 : 0)) {
    if (static_cast<u64>(time.tv_nsec) >= ns_per_second / ns_per_microsecond) return -EINVAL;
    time.tv_nsec *= ns_per_microsecond;
  }
  return change_times(start, path, *times, 0);
}

i64 change_seconds(u64 path, u64 address) {
  if (address == 0) return change_times(AT_FDCWD, path, both_now, 0);
  const std::optional<utimbuf> times = read_program<utimbuf>(address);
  return times ? change_times(AT_FDCWD, path, {{{times->actime, 0}, {times->modtime, 0}}}, 0) : -EFAULT;
}

i64 note_if_done(const Subject& subject, i64 error) {
  if (error == 0) note_event(subject.name, IN_MODIFY);
  return error;
}

i64 truncate_open(int descriptor, i64 bytes) {
  const Subject subject = bytes >= 0 ? Subject::of_open_file(descriptor) : Subject{-EINVAL};
  if (subject.error != 0) return subject.error;
  if (subject.file->kind != File::Kind::regular || !subject.file->can_write()) return -EINVAL;
  return note_if_done(subject, as_regular_file(subject.inode.get())->resize(bytes, subject.file.get()));
}

i64 truncate(Path path, i64 bytes) {
  const Subject subject = Subject::of_walk(path, bytes >= 0 ? path.find() : -EINVAL);
  if (subject.error != 0) return subject.error;
  RegularFile* file = as_regular_file(subject.inode.get());
  if (file == nullptr) return S_ISDIR(subject.inode->mode) ? -EISDIR : -EINVAL;
  if (const i64 error = may_access(*file, W_OK) ? check_changeable(path) : -EACCES) return error;
  return note_if_done(subject, file->resize(bytes, nullptr));
}

bool is_a_way_to_allocate(int how) {
  const int kind = how & ~FALLOC_FL_KEEP_SIZE;
  if (kind == FALLOC_FL_PUNCH_HOLE) return kind != how;
  if (kind == FALLOC_FL_COLLAPSE_RANGE || kind == FALLOC_FL_INSERT_RANGE) return kind == how;
  return kind == 0 || kind == FALLOC_FL_ZERO_RANGE || kind == FALLOC_FL_UNSHARE_RANGE;
}

i64 allocate(const Subject& subject, int how, i64 offset, i64 bytes) {
  if (subject.error != 0) return subject.error;
  if (offset < 0 || bytes <= 0) return -EINVAL;
  if (!is_a_way_to_allocate(how)) return -EOPNOTSUPP;
  if (!subject.file->can_write()) return -EBADF;
  if (S_ISFIFO(subject.inode ? subject.inode->mode : subject.file->type())) return -ESPIPE;
  if (subject.file->kind != File::Kind::regular) return -ENODEV;
  if (bytes > LLONG_MAX - offset) return -EFBIG;
  return note_if_done(subject,
                      as_regular_file(subject.inode.get())->allocate(*subject.file, how, offset, bytes));
}

}  // namespace

Outcome attribute_syscall(const Syscall& call) {
  const auto opened = [&] { return Subject::of_open_file(call.integer(0)); };
  const auto named = [&](int flags = 0) { return Subject::of_path(AT_FDCWD, call[0], flags); };
  const auto at = [&](int flags) { return Subject::of_path(call.integer(0), call[1], flags); };
  const auto offset = [&](size_t index) { return static_cast<i64>(call[index]); };
  switch (call.number) {
    case __NR_chmod:
      return change_mode(named(), call[1]);
    case __NR_fchmod:
      return change_mode(opened(), call[1]);
    case __NR_fchmodat:
      return change_mode(at(0), call[2]);
    case fchmodat2_number:
      return change_mode(at(call.integer(3)), call[2]);
    case __NR_chown:
      return change_owner(named(), call.integer(1), call.integer(2));
    case __NR_lchown:
      return change_owner(named(AT_SYMLINK_NOFOLLOW), call.integer(1), call.integer(2));
    case __NR_fchown:
      return change_owner(opened(), call.integer(1), call.integer(2));
    case __NR_fchownat:
      return change_owner(at(call.integer(4)), call.integer(2), call.integer(3));
    case __NR_utime:
      return change_seconds(call[0], call[1]);
    case __NR_utimes:
      return change_microseconds(AT_FDCWD, call[0], call[1]);
    case __NR_futimesat:
      return change_microseconds(call.integer(0), call[1], call[2]);
    case __NR_utimensat:
      return change_nanoseconds(call.integer(0), call[1], call[2], call.integer(3));
    case __NR_truncate:
      return truncate(Path(call[0]), offset(1));
    case __NR_ftruncate:
      return truncate_open(call.integer(0), offset(1));
    case __NR_fallocate:
      return allocate(opened(), call.integer(1), offset(2), offset(3));
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
