#include "linux/run/direct_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "linux/run/proc.h"

namespace farseal::run {
namespace {

using Mounts = std::map<u64, std::string>;  // by id: a line of mountinfo, from the file system's type on

// Those within the thread's root.
Mounts mounts_of(pid_t tid) {
  Mounts mounts;
  std::ifstream table(proc_path(tid, "mountinfo"));
  for (std::string line; std::getline(table, line);)
    mounts.emplace(std::stoull(line), line.substr(line.find(" - ") + 3));
  return mounts;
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
bool layer_may_read_directly(const Mounts& mounts) {
  std::ifstream drivers("/proc/filesystems");
  for (std::string word; drivers >> word;) {
    if (word == "9p" || word == "virtiofs" || word == "cifs") return true;
  }
  return std::ranges::any_of(mounts, [](const auto& mount) { return is_fuse(mount.second); });
}

}  // namespace

bool may_be_read_directly(pid_t tid, u32 descriptor) {
  const std::string facts = TheirDescriptor(tid, descriptor).info();
  if (facts.empty() || (std::stoul(proc_field(facts, "flags:"), nullptr, 8) & O_WRONLY) != 0) return false;
  const u64 id = std::stoull(proc_field(facts, "mnt_id:"));
  Mounts mounts = mounts_of(tid);
  if (!mounts.contains(id)) mounts.merge(mounts_of(getpid()));
  const std::string& mount = mounts[id];
  return mount.starts_with("overlay ") ? layer_may_read_directly(mounts) : reads_directly(mount);
}

}  // namespace farseal::run
