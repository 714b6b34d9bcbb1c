// Lets a thread sleep until a userfaultfd has a message, or another thread wakes it.
#pragma once

#include "linux/userfault.h"

namespace farseal::linux_host {

class MessageWait {
 public:
  // Throws.
  explicit MessageWait(const Userfault& userfault);

  // True if there is a message. The sleep may also end for no reason.
  bool sleep() const;
  // Ends this sleep or the next.
  void nudge() const;

 private:
  posix::Descriptor nudges_;
  posix::Descriptor epoll_;
};

}  // namespace farseal::linux_host
