#include "linux/run/direct_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "linux/run/proc.h"

namespace farseal::run {
namespace {

// A line of mountinfo, from the file system's type on. Empty if the mount is not within the thread's root.
std::string describe_mount(pid_t tid, u64 id) {
  const std::string start = std::to_string(id) + " ";
  std::ifstream table(proc_path(tid, "mountinfo"));
  for (std::string line; std::getline(table, line);) {
    if (line.starts_with(start)) return line.substr(line.find(" - ") + 3);
  }
  return {};
}

}  // namespace

// A FUSE daemon chooses for each file, and Linux does not show what it chose.
bool may_be_read_directly(pid_t tid, u32 descriptor) {
  const std::string facts = TheirDescriptor(tid, descriptor).info();
  if (facts.empty() || (std::stoul(proc_field(facts, "flags:"), nullptr, 8) & O_WRONLY) != 0) return false;
  const u64 id = std::stoull(proc_field(facts, "mnt_id:"));
  std::string mount = describe_mount(tid, id);
  if (mount.empty()) mount = describe_mount(getpid(), id);
  const auto has = [&](const char* option) { return mount.find(option) != std::string::npos; };
  return mount.starts_with("fuse") || mount.starts_with("virtiofs ") || has(",trans=virtio") ||
         has(",cache=none");  // 9p, and SMB
}

}  // namespace farseal::run
