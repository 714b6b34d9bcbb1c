#include "linux/unpinned_holders.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/posix/raw_syscall.h"
#include "linux/kernel_version.h"

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

// The drivers in Linux 6.12 that write through get_user_pages() or iov_iter_get_pages2(). KVM and others that
// follow a page's removal by an MMU notifier need no test.
constexpr std::array driver_signs{"/proc/net/tls_stat",     "/sys/class/cuse",      "/sys/module/ublk_drv",
                                  "/sys/module/vhost_scsi", "/sys/module/vmw_vmci", "/sys/module/bcm_vk"};

bool has_such_a_driver() {
  return std::ranges::any_of(driver_signs,
                             [](const char* path) { return raw_syscall(SYS_access, path, F_OK) == 0; });
}

bool may_have_a_driver_from_outside_linux() {
  constexpr u64 out_of_tree = 1 << 12;
  std::array<char, 24> taints{};
  const i64 file = raw_syscall(SYS_open, "/proc/sys/kernel/tainted", O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;
  const i64 bytes = raw_syscall(SYS_read, file, taints.data(), taints.size() - 1);
  raw_syscall(SYS_close, file);
  return bytes <= 0 || (std::strtoull(taints.data(), nullptr, 10) & out_of_tree) != 0;
}

// A disk's backing device is called MAJOR:MINOR. That of NFS or FUSE has major 0 or a suffix, and those of
// other file systems have their names.
bool is_a_disks(std::string_view device) {
  return device.starts_with("btrfs-") ||
         (!device.starts_with("0:") && device.find_first_not_of("0123456789:") == std::string_view::npos);
}

// In any mount namespace. opendir() would call malloc().
bool may_have_a_file_system_without_a_disk() {
  const i64 folder = raw_syscall(SYS_open, "/sys/class/bdi", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return true;
  alignas(dirent64) std::array<char, 1024> entries{};
  bool is_found = false;
  for (i64 bytes = 1; bytes > 0 && !is_found;) {
    bytes = raw_syscall(SYS_getdents64, folder, entries.data(), entries.size());
    is_found = bytes < 0;
    for (i64 at = 0; at < bytes;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      is_found |= entry->d_name[0] != '.' && !is_a_disks(entry->d_name);
      at += entry->d_reclen;
    }
  }
  raw_syscall(SYS_close, folder);
  return is_found;
}

}  // namespace

// Older kernels have more such holders, and without the counter every look says yes.
UnpinnedHolders::UnpinnedHolders()
    : event_counter_(linux_is_older_than(6, 12) ? -1
                                                : open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC)) {}

bool UnpinnedHolders::may_exist() {
  decltype(events_at_last_look_) events{};
  if (raw_syscall(SYS_pread64, event_counter_.get(), events.data(), events.size(), 0) <= 0) return true;
  if (std::exchange(events_at_last_look_, events) != events) {
    were_seen_ = has_such_a_driver() || may_have_a_driver_from_outside_linux() ||
                 may_have_a_file_system_without_a_disk();
  }
  return were_seen_;
}

}  // namespace farseal::linux_host
