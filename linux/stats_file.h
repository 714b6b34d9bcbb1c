// Writes a pager's counters when it closes, when the program exits, or when Farseal stops it.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <string>

#include "base/linked_queue.h"
#include "launch/shared_block.h"

namespace farseal::linux_host {

class StatsFile {
 public:
  // Throws if the file cannot be written, so that this is known at the start.
  StatsFile(const char* path, const launch::NodeStatus& status);
  ~StatsFile();
  StatsFile(const StatsFile&) = delete;
  StatsFile& operator=(const StatsFile&) = delete;

  // Also brings any trace up to date. Safe in a signal handler.
  static void write_all();

  StatsFile* next = nullptr;

 private:
  void write();
  // The program may have closed it, and opened something else at that number.
  bool is_ours(int descriptor) const;

  std::string path_;
  const launch::NodeStatus& status_;
  pid_t owner_;
  struct stat opened_ {};
  // Kept open if the path may not lead there again: a stream, or a name such as /dev/fd/3.
  std::atomic<int> kept_ = -1;
};

}  // namespace farseal::linux_host
