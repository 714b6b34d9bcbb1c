// Holds references to pages of this process by splicing them into a pipe, so that Linux cannot reclaim them.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>

#include "base/posix/raw_syscall.h"
#include "linux/page_range.h"

namespace farseal::linux_host {

// For up to one batch of pages. Safe in a signal handler.
class PageReferences {
 public:
  PageReferences() {
    posix::raw_syscall(SYS_pipe2, ends_.data(), O_CLOEXEC | O_NONBLOCK);
    note(posix::raw_syscall(SYS_fcntl, ends_[1], F_SETPIPE_SZ, dilos::max_batch * page_bytes));
  }
  // Not by close(), at which a thread that is serving its own fault could be cancelled.
  ~PageReferences() {
    for (const int end : ends_) posix::raw_syscall(SYS_close, end);
  }
  PageReferences(const PageReferences&) = delete;

  // False if any page is unreadable, or Linux refuses the pipe, its size or the call.
  bool add(PageRange range) {
    const iovec pages{range.start(), range.bytes()};
    return note(posix::raw_syscall(SYS_vmsplice, ends_[1], &pages, 1, SPLICE_F_NONBLOCK)) ==
           static_cast<i64>(range.bytes());
  }
  // Whether Linux refused in a way that another try would not change.
  bool is_forbidden() const { return is_forbidden_; }

 private:
  i64 note(i64 result) {
    is_forbidden_ |= result == -EPERM || result == -ENOSYS;
    return result;
  }

  bool is_forbidden_ = false;
  std::array<int, 2> ends_{-1, -1};
};

}  // namespace farseal::linux_host
