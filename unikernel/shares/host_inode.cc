#include "unikernel/shares/host_inode.h"

#include <sys/statvfs.h>

#include "unikernel/process/credentials.h"
#include "unikernel/shares/cached_pages.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u32 nobody = 65534;

using Bucket = List<HostInode, &HostInode::in_bucket>;
using Untidy = List<HostInode, &HostInode::among_untidy>;

constinit std::array<Bucket, 1024> buckets;
constinit Untidy untidy;  // retained

Bucket& bucket_of(const struct stat& status) { return buckets[status.st_ino * 0x9e37'79b9'7f4a'7c15 >> 54]; }

// What is the launcher's is the program's, whoever the program is, and nothing else is.
u32 as_seen(u32 id, u32 launchers, u32 programs) {
  return id == launchers ? programs : id == programs ? nobody : id;
}

}  // namespace

HostInode::HostInode(Inode& own, const HostFacts& facts)
    : inode(own), handle(facts.handle), share(facts.share) {
  inode.host = this;
  take_status(facts.status);
}

HostInode::~HostInode() { bucket_of(status_).remove(*this); }

// The handle keeps the host from giving the number to another file.
HostInode* HostInode::find(const HostFacts& facts) {
  return bucket_of(facts.status).find([&](const HostInode& known) {
    return known.share == facts.share && known.status_.st_ino == facts.status.st_ino &&
           known.status_.st_dev == facts.status.st_dev;
  });
}

// The host decides who may read and write, so the mode that the kernel's own checks see allows both.
void HostInode::take_status(const struct stat& status) {
  bucket_of(status_).remove(*this);
  status_ = status;
  bucket_of(status_).push_back(*this);
  const bool is_executable = S_ISDIR(status.st_mode) || (status.st_mode & 0111) != 0;
  inode.mode = (status.st_mode & S_IFMT) | (is_executable ? 0777 : 0666);
  inode.links = status.st_nlink;
  if (cache != nullptr) cache->note_size(status.st_size);
}

i64 HostInode::refresh() {
  HostCall call;
  const i64 error = call.make(ShareOperation::describe, *handle);
  if (error == 0) take_status(call.reply().status);
  return error;
}

void HostInode::describe(struct stat& status) const {
  status = status_;
  status.st_uid = as_seen(status.st_uid, share_channel().user, credentials().user.for_files);
  status.st_gid = as_seen(status.st_gid, share_channel().group, credentials().group.for_files);
  // C libraries size their buffers by this, and each block costs a trip to the launcher.
  if (S_ISREG(status.st_mode)) status.st_blksize = launch::ShareCall::data_bytes;
}

i64 HostInode::describe_file_system(struct statfs& system) const {
  HostCall call;
  const i64 error = call.make(ShareOperation::describe_file_system, *handle);
  system = load<struct statfs>(call.data().data());
  system.f_flags |= ST_NOSUID | ST_NODEV | (is_read_only() ? ST_RDONLY : 0);
  return error;
}

i64 HostInode::check_access(int wanted) const {
  HostCall call;
  call->mode = wanted;
  return call.make(ShareOperation::check_access, *handle);
}

i64 HostInode::change_mode(u32 mode) const {
  HostCall call;
  call->mode = mode;
  return call.make(ShareOperation::change_mode, *handle);
}

// Programs that run as root give their files the owner that they have already.
i64 HostInode::change_owner(int user, int group) const {
  struct stat status {};
  describe(status);
  const auto stays = [](int id, u32 seen, u32 on_host) {
    return id == -1 || static_cast<u32>(id) == seen || static_cast<u32>(id) == on_host;
  };
  const bool is_same =
      stays(user, status.st_uid, status_.st_uid) && stays(group, status.st_gid, status_.st_gid);
  return is_read_only() ? -EROFS : is_same ? 0 : -EPERM;
}

i64 HostInode::change_times(const std::array<timespec, 2>& times) const {
  // Writing them later would change the time again.
  if (const i64 error = cache != nullptr ? cache->write_back() : 0) return error;
  HostCall call;
  call->times = times;
  return call.make(ShareOperation::change_times, *handle);
}

i64 HostInode::sync_file_system() const {
  CachedPages::write_back_all();
  return HostCall(HostCall::Pace::lingering).make(ShareOperation::sync_file_system, *handle);
}

i64 HostInode::open(int flags, Ref<HostHandle>& opened) const {
  HostCall call;
  call->flags = flags;
  const i64 number = call.make(ShareOperation::open, *handle);
  if (number < 0) return number;
  opened = HostHandle::adopt(number, true);
  return opened ? 0 : -ENOMEM;
}

void HostInode::tidy_later() {
  if (among_untidy.is_listed) return;
  inode.retain();
  untidy.push_back(*this);
}

bool HostInode::has_untidy() { return !untidy.empty(); }

// The inodes become this thread's own, so that its call cannot return while another thread does the work.
void HostInode::tidy_all() {
  Buffer own;
  own.resize(untidy.size() * sizeof(HostInode*), true);
  for (HostInode*& each : own.as<HostInode*>()) each = untidy.pop_front();
  for (HostInode* each : own.as<HostInode*>()) {
    if (each->cache != nullptr) each->cache->tidy();
    each->locks.tidy();
    each->inode.release();
  }
}

}  // namespace farseal::kernel
