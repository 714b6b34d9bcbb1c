#include "linux/message_wait.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"
#include "linux/stop.h"

namespace farseal::linux_host {

MessageWait::MessageWait(const Userfault& userfault)
    : nudges_(posix::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")),
      epoll_(posix::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll")) {
  // The eventfd is never read, so only its edges count.
  for (const auto& [descriptor, events] :
       {std::pair<int, u32>{userfault.descriptor(), EPOLLIN}, {nudges_.get(), EPOLLIN | EPOLLET}}) {
    epoll_event event{events, {.fd = descriptor}};
    posix::checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event), "watch a descriptor");
  }
}

bool MessageWait::sleep() const {
  epoll_event event{};
  const i64 result = posix::raw_syscall(SYS_epoll_wait, epoll_.get(), &event, 1, -1);
  if (result < 0 && result != -EINTR)
    stop_program("wait for userfaultfd (did the program close Farseal's descriptors?)", result);
  return result > 0 && event.data.fd != nudges_.get();
}

void MessageWait::nudge() const {
  if (eventfd_write(nudges_.get(), 1) != 0)
    stop_program("wake the reader of userfaultfd (did the program close Farseal's descriptors?)", -errno);
}

}  // namespace farseal::linux_host
