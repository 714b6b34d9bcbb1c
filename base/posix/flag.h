#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <atomic>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"
#include "base/posix/signal_safe.h"

namespace farseal::posix {

// An event that wakes a waiting thread. Any thread or signal handler may raise the flag, and its descriptor
// is readable for as long as it is raised.
class Flag {
 public:
  Flag() : event_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")) {}

  int descriptor() const { return event_.get(); }

  void raise() const {
    order_.fetch_add(1, std::memory_order_release);
    raise_event(descriptor());
  }

  // Returns true if the flag is raised before the timeout. The flag stays raised.
  bool wait(u64 timeout_ns) const {
    pollfd watched{descriptor(), POLLIN, 0};
    const timespec timeout{static_cast<time_t>(timeout_ns / 1'000'000'000),
                           static_cast<long>(timeout_ns % 1'000'000'000)};
    if (ppoll(&watched, 1, &timeout, nullptr) <= 0) return false;
    order_.load(std::memory_order_acquire);
    return true;
  }

  void wait_and_lower(u64 timeout_ns) const {
    eventfd_t count = 0;
    if (wait(timeout_ns)) eventfd_read(descriptor(), &count);
  }

 private:
  Descriptor event_;
  // The kernel orders raise() before wait(), but C++ and TSan know nothing of that.
  mutable std::atomic<u32> order_{0};
};

}  // namespace farseal::posix
