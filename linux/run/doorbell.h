// Lets other threads call one that sleeps in epoll. Only the first ring after an answer costs a system call.
#pragma once

#include <sys/eventfd.h>

#include <atomic>

#include "base/bytes.h"
#include "base/posix/descriptor.h"
#include "base/posix/error.h"

namespace farseal::run {

class Doorbell {
 public:
  // Watch it with EPOLLET, since it is never read.
  int descriptor() const { return file_.get(); }

  void ring() {
    if (!has_rung_.load(std::memory_order_relaxed) && !has_rung_.exchange(true))
      eventfd_write(descriptor(), 1);
  }
  // Call this before the last look for work, ahead of a sleep. True if the bell had rung.
  bool answer() { return has_rung_.load(std::memory_order_relaxed) && has_rung_.exchange(false); }

 private:
  posix::Descriptor file_{posix::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")};
  alignas(cache_line_bytes) std::atomic<bool> has_rung_{false};
};

}  // namespace farseal::run
