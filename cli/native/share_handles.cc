#include "cli/native/share_handles.h"

#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/statfs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include "base/posix/error.h"
#include "base/posix/log.h"

namespace farseal::cli {
namespace {

std::string path_to(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

// Where it is now, with a slash at the end.
std::string location_of(int descriptor) {
  std::string location(PATH_MAX, '\0');
  location.resize(or_refuse(readlink(path_to(descriptor).c_str(), location.data(), location.size())));
  require(location.size() < PATH_MAX, ENAMETOOLONG);
  return location == "/" ? location : location + "/";
}

size_t count_spare_descriptors() {
  rlimit limit{};
  posix::checked(getrlimit(RLIMIT_NOFILE, &limit), "read the limit on open files");
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  const size_t most = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
  const auto in_use =
      static_cast<size_t>(std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd")));
  const size_t unused = most - std::min(most, in_use);
  return unused - std::min<size_t>(unused / 2, 256);
}

}  // namespace

bool holds_plain_files(int descriptor) {
  constexpr u32 configfs = 0x6265'6570;
  constexpr u32 fusectl = 0x6573'5543;
  constexpr u32 mqueue = 0x1980'0202;
  constexpr u32 nfsd = 0x6e66'7364;
  constexpr auto kernels_own = std::to_array<u32>({PROC_SUPER_MAGIC,
                                                   SYSFS_MAGIC,
                                                   DEVPTS_SUPER_MAGIC,
                                                   CGROUP_SUPER_MAGIC,
                                                   CGROUP2_SUPER_MAGIC,
                                                   DEBUGFS_MAGIC,
                                                   TRACEFS_MAGIC,
                                                   SECURITYFS_MAGIC,
                                                   SELINUX_MAGIC,
                                                   SMACK_MAGIC,
                                                   BPF_FS_MAGIC,
                                                   EFIVARFS_MAGIC,
                                                   PSTOREFS_MAGIC,
                                                   BINFMTFS_MAGIC,
                                                   NSFS_MAGIC,
                                                   RDTGROUP_SUPER_MAGIC,
                                                   XENFS_SUPER_MAGIC,
                                                   configfs,
                                                   fusectl,
                                                   mqueue,
                                                   nfsd});
  struct statfs system {};
  return fstatfs(descriptor, &system) == 0 &&
         std::ranges::count(kernels_own, static_cast<u32>(system.f_type)) == 0;
}

ShareHandle::ShareHandle(const Share& within, int descriptor, bool opened)
    : share(within), file(descriptor), is_open(opened), first_status(status()) {}

struct stat ShareHandle::status() const {
  struct stat status {};
  or_refuse(fstat(get(), &status));
  return status;
}

std::string ShareHandle::path() const { return path_to(get()); }

std::string ShareHandle::require_inside() const {
  const std::string top = location_of(share.top.get());
  const std::string own = location_of(get());
  require(own.starts_with(top), ENOENT);
  return own.substr(top.size());
}

ShareHandles::ShareHandles() : most_(count_spare_descriptors()) {}

void ShareHandles::require_room() {
  const std::lock_guard locked(lock_);
  if (handles_.size() - free_numbers_.size() < most_) return;
  if (!std::exchange(has_warned_, true))
    posix::log("the program has too many shared files open at once; raise `ulimit -Hn`");
  throw Refusal{ENFILE};
}

u32 ShareHandles::add(std::shared_ptr<const ShareHandle> handle) {
  const std::lock_guard locked(lock_);
  if (free_numbers_.empty()) {
    free_numbers_.push_back(handles_.size());
    handles_.emplace_back();
  }
  const u32 number = free_numbers_.back();
  free_numbers_.pop_back();
  handles_[number] = std::move(handle);
  return number;
}

std::shared_ptr<const ShareHandle> ShareHandles::find(u32 number) {
  const std::lock_guard locked(lock_);
  require(number < handles_.size() && handles_[number] != nullptr, EBADF);
  return handles_[number];
}

void ShareHandles::close(u32 number) {
  std::shared_ptr<const ShareHandle> closed;  // outlives the lock, since closing can be slow
  const std::lock_guard locked(lock_);
  if (number >= handles_.size() || handles_[number] == nullptr) return;
  closed.swap(handles_[number]);
  free_numbers_.push_back(number);
}

}  // namespace farseal::cli
