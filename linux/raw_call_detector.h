// Stops a program that empties, unmaps or moves far memory by a raw system call or through io_uring, which a
// pager whose faults arrive as signals cannot follow. Linux holds such a call until its report has been read.
// It does the same to the pager's own madvise() calls, which must therefore go through discard().
#pragma once

#include <mutex>

#include "linux/message_wait.h"
#include "linux/turn_lock.h"

namespace farseal::linux_host {

class RawCallDetector {
 public:
  // Throws.
  explicit RawCallDetector(const Userfault& userfault);
  ~RawCallDetector();

  // MADV_DONTNEED, which returns -errno. Any thread may call, with the program's signals held off.
  i64 discard(PageRange range);

  // Call this before serving a fault. Reading a report lets its caller run on, before we know whose it was.
  void wait_for_verdict() const;

 private:
  void run();

  const Userfault& userfault_;
  MessageWait wait_;
  std::atomic<bool> is_closing_{false};
  std::atomic<bool> is_reading_{false};

  TurnLock own_call_lock_;
  int detectors_core_ = -1;
  std::atomic<u64> own_call_number_{0};  // odd during a call
  std::atomic<PageNumber> own_call_first_{0};
  std::atomic<PageNumber> own_call_end_{0};

  std::thread thread_;
};

}  // namespace farseal::linux_host
