// One userfaultfd, and its calls on pages.
#pragma once

#include <linux/userfaultfd.h>
#include <sys/uio.h>

#include <array>
#include <atomic>

#include "base/posix/descriptor.h"
#include "linux/page_range.h"
#include "linux/userfault_ranges.h"

namespace farseal::linux_host {

alignas(
    page_bytes) inline constinit std::array<u8, dilos::max_batch * page_bytes> zero_pages{};  // never written

// The constructor throws. The rest is safe in a signal handler, and reports a failure as -errno. No call
// wakes a waiting thread but wake().
class Userfault {
 public:
  enum class Delivery : u8 {
    signal,              // a fault is a SIGBUS on the faulting thread, or EFAULT in a system call
    signal_and_changes,  // the same, but madvise() and munmap() wait as with `message`
    message,  // the faulting thread waits while another reads of its fault, or of its madvise() or munmap()
  };

  explicit Userfault(Delivery delivery);

  int descriptor() const { return file_.get(); }
  // Whether a fault inside a system call waits too, which needs privilege.
  bool serves_system_calls() const { return serves_system_calls_; }
  bool can_move() const { return can_move_; }
  // Whatever the environment says.
  bool kernel_has_move() const { return kernel_has_move_; }

  i64 watch(PageRange range) const;
  i64 unwatch(PageRange range) const;
  i64 wake(PageRange range) const;
  // Fills the room with the messages that are there, without waiting. A failure stops the program.
  std::span<const uffd_msg> read(std::span<uffd_msg> room) const;

  RangeResult install(PageRange range, const u8* contents, bool writable) const;
  RangeResult set_writable(PageRange range, bool writable) const;
  // Linux refuses a page that a device holds, or another process shares, with EBUSY.
  RangeResult move(PageRange from, PageNumber to) const;
  // MADV_DONTNEED on sorted runs. False if Linux refused any.
  bool drop(std::span<const iovec> runs);

 private:
  bool serves_system_calls_ = false;
  bool kernel_has_move_ = false;
  bool can_move_ = false;
  std::atomic<bool> can_drop_in_one_call_{true};
  posix::Descriptor file_;
  posix::Descriptor own_process_;
};

}  // namespace farseal::linux_host
