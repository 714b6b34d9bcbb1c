#include "linux/run/direct_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "linux/run/proc.h"

namespace farseal::run {
namespace {

// A line of mountinfo, from the file system's type on. Empty if no wanted mount is within the thread's root.
std::string find_mount(pid_t tid, const auto& is_wanted) {
  std::ifstream table(proc_path(tid, "mountinfo"));
  for (std::string line; std::getline(table, line);) {
    std::string mount = line.substr(line.find(" - ") + 3);
    if (is_wanted(std::stoull(line), mount)) return mount;
  }
  return {};
}

// A FUSE daemon chooses for each file, and Linux does not show what it chose.
bool is_fuse(const std::string& mount) { return mount.starts_with("fuse") && !mount.starts_with("fusectl "); }

bool reads_directly(const std::string& mount) {
  const auto has = [&](const char* option) { return mount.find(option) != std::string::npos; };
  return is_fuse(mount) || mount.starts_with("virtiofs ") || has(",trans=virtio") ||
         has(",cache=none");  // 9p, and SMB
}

// Linux does not show which layer has a file, and a container's layers are out of its sight. Distributions
// load these drivers only once they are used, which is not so for FUSE.
bool layer_may_read_directly(pid_t tid) {
  std::ifstream drivers("/proc/filesystems");
  for (std::string word; drivers >> word;) {
    if (word == "9p" || word == "virtiofs" || word == "cifs") return true;
  }
  return !find_mount(tid, [](u64 /*id*/, const std::string& mount) { return is_fuse(mount); }).empty();
}

}  // namespace

bool may_be_read_directly(pid_t tid, u32 descriptor) {
  const std::string facts = TheirDescriptor(tid, descriptor).info();
  if (facts.empty() || (std::stoul(proc_field(facts, "flags:"), nullptr, 8) & O_WRONLY) != 0) return false;
  const u64 id = std::stoull(proc_field(facts, "mnt_id:"));
  const auto has_id = [&](u64 other, const std::string& /*mount*/) { return other == id; };
  std::string mount = find_mount(tid, has_id);
  const bool is_outside_root = mount.empty();
  if (is_outside_root) mount = find_mount(getpid(), has_id);
  if (!mount.starts_with("overlay ")) return reads_directly(mount);
  return layer_may_read_directly(tid) || (is_outside_root && layer_may_read_directly(getpid()));
}

}  // namespace farseal::run
