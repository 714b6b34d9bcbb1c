// Writing files to their disk, and advice about reading them. Only a shared file has a disk.
#include "unikernel/shares/host_inode.h"
#include "unikernel/shares/shares.h"
#include "unikernel/syscalls/subject.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

bool is_stored(const File& file) {
  return file.kind == File::Kind::regular || file.kind == File::Kind::folder;
}

i64 synchronise_range(const File& file, i64 offset, i64 bytes, u32 flags) {
  constexpr u32 known = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  if ((flags & ~known) != 0 || offset < 0 || bytes < 0 || bytes > LLONG_MAX - offset) return -EINVAL;
  if (!is_stored(file)) return -ESPIPE;
  // One that does not wait promises nothing.
  return (flags & ~SYNC_FILE_RANGE_WRITE) != 0 ? synchronise_file(file, O_DSYNC) : 0;
}

i64 advise(const File& file, i64 bytes, int advice) {
  if (S_ISFIFO(file.inode() != nullptr ? file.inode()->mode : file.type())) return -ESPIPE;
  return bytes < 0 || advice < POSIX_FADV_NORMAL || advice > POSIX_FADV_NOREUSE ? -EINVAL : 0;
}

}  // namespace

Outcome syncing_syscall(const Syscall& call) {
  const auto on_file = [&](auto action) -> i64 {
    const Subject subject = Subject::of_open_file(call.integer(0));
    return subject.error != 0 ? subject.error : action(*subject.file);
  };
  const auto offset = [&](size_t index) { return static_cast<i64>(call[index]); };
  switch (call.number) {
    case __NR_sync:
      synchronise_shares();
      return 0;
    case __NR_syncfs:
      return on_file([](const File& file) {
        return file.host_handle() != nullptr ? file.inode()->host->sync_file_system() : 0;
      });
    case __NR_fsync:
    case __NR_fdatasync:
      return on_file([&](const File& file) {
        return is_stored(file) ? synchronise_file(file, call.number == __NR_fsync ? O_SYNC : O_DSYNC)
                               : -EINVAL;
      });
    case __NR_sync_file_range:
      return on_file(
          [&](const File& file) { return synchronise_range(file, offset(1), offset(2), call.integer(3)); });
    case __NR_readahead:
      return on_file([&](const File& file) {
        return !file.can_read() ? -EBADF : file.kind != File::Kind::regular || offset(2) < 0 ? -EINVAL : 0;
      });
    case __NR_fadvise64:
      return on_file([&](const File& file) { return advise(file, offset(2), call.integer(3)); });
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
