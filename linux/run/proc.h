// A thread's files in /proc. A file that cannot be read throws, unless its thread has gone.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::run {

// Throws unless /proc numbers processes as this process does.
void require_own_proc();

std::string proc_path(pid_t tid, const std::string& file);
// These are empty if the thread has gone.
std::string proc_text(pid_t tid, const std::string& file);
std::string proc_link(pid_t tid, const std::string& file);
std::vector<pid_t> threads_beside(pid_t tid);

// The files of a process that is not dumpable belong to root, and CAP_SYS_PTRACE does not open the private
// ones.
bool is_forbidden(pid_t tid, const std::string& file);

// One of a thread's descriptors, seen through a copy of our own if its /proc/PID/fd is forbidden.
class TheirDescriptor {
 public:
  TheirDescriptor(pid_t tid, u32 number);

  // These are empty if it is closed or the thread has gone.
  const std::string& target() const { return target_; }
  std::string info() const {
    return target_.empty() ? "" : proc_text(holder_, "fdinfo/" + std::to_string(number_));
  }
  posix::Descriptor copy() const;

  std::string path() const { return proc_path(holder_, "fd/" + std::to_string(number_)); }

 private:
  pid_t holder_;
  u32 number_;
  posix::Descriptor copy_;
  std::string target_;
};

// What follows `label` on its line, in a file such as status. Empty if no line starts with the label.
std::string proc_field(const std::string& text, const std::string& label);
// The fields of stat, from the third on.
std::vector<std::string> stat_fields(pid_t tid);
// As ps shows it, and X if the thread has gone.
char run_state(pid_t tid);
bool waits_for_page(pid_t tid);
pid_t process_of(pid_t tid);
// The thread's id in its own pid namespace.
pid_t innermost_id(pid_t tid);

struct KernelMapping {
  u64 start = 0;
  u64 end = 0;
  std::string flags;  // the VmFlags of smaps

  bool has(const char* flag) const { return flags.find(flag) != std::string::npos; }
};
std::vector<KernelMapping> mappings_of(pid_t tid);

}  // namespace farseal::run
