// Reads this process's pages whatever their protection. A missing page is an error, and not a fault.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/posix/raw_syscall.h"

namespace farseal::linux_host {

class OwnMemory {
 public:
  OwnMemory() : file_(open("/proc/thread-self/mem", O_RDONLY | O_CLOEXEC)) { fstat(file_, &opened_); }
  OwnMemory(const OwnMemory&) = delete;
  ~OwnMemory() { close(descriptor()); }

  // For pread(). It is -1 if the file could not be opened, or the program has put another in its place. Safe
  // in a signal handler.
  int descriptor() const {
    struct stat now {};
    const bool is_ours = posix::raw_syscall(SYS_fstat, file_, &now) == 0 && now.st_dev == opened_.st_dev &&
                         now.st_ino == opened_.st_ino;
    return is_ours ? file_ : -1;
  }

 private:
  int file_;
  struct stat opened_ {};
};

}  // namespace farseal::linux_host
