#include "unikernel/files/inode.h"

#include "unikernel/files/locks.h"
#include "unikernel/process/credentials.h"
#include "unikernel/shares/host_inode.h"

namespace farseal::kernel {
namespace {

u64 last_number;

}  // namespace

timespec file_time_now() { return as_timespec(monotonic_ns() + wall_clock_offset_ns()); }

Inode::Inode(u32 type_and_permissions)
    : mode(type_and_permissions),
      user(credentials().user.for_files),
      group(credentials().group.for_files),
      number(++last_number),
      accessed(file_time_now()),
      modified(accessed),
      changed(accessed) {}

Inode::~Inode() { delete locks; }

Ref<File> Inode::open(int flags) { return new InodeFile(*this, flags); }

i64 Inode::try_open(int flags, Ref<File>& file) {
  file = open(flags);
  return file ? 0 : -ENOMEM;
}

void Inode::describe(struct stat& status) const {
  if (host != nullptr) return host->describe(status);
  status = {};
  status.st_dev = 1;
  status.st_ino = number;
  status.st_mode = mode;
  status.st_nlink = links;
  status.st_uid = user;
  status.st_gid = group;
  status.st_rdev = device();
  status.st_size = static_cast<off_t>(size());
  status.st_blksize = page_bytes;
  status.st_blocks = static_cast<blkcnt_t>(round_up(size(), page_bytes) / 512);
  status.st_atim = accessed;
  status.st_mtim = modified;
  status.st_ctim = changed;
}

InodeFile::~InodeFile() { release_own_locks(*this); }

i64 InodeFile::seek_in(u64& position, u64 end, i64 offset, int whence) {
  if (whence == SEEK_DATA || whence == SEEK_HOLE) {  // holes pass for data
    if (static_cast<u64>(offset) >= end) return -ENXIO;
    return static_cast<i64>(position = whence == SEEK_DATA ? offset : end);
  }
  if (whence != SEEK_SET && whence != SEEK_CUR && whence != SEEK_END) return -EINVAL;
  const u64 wanted = offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position : end);
  return static_cast<i64>(wanted) < 0 ? -EINVAL : static_cast<i64>(position = wanted);
}

void describe(const File& file, struct stat& status) {
  if (const Inode* inode = file.inode()) return inode->describe(status);
  status = {};
  status.st_dev = 2;
  status.st_ino = reinterpret_cast<u64>(&file) / 32 % (u64{1} << 32);
  status.st_nlink = 1;
  status.st_mode = file.type() | 0600;
  // C libraries size their buffers by this, and each block of a stream costs a trip to the launcher.
  status.st_blksize = 64 * kib;
}

}  // namespace farseal::kernel
