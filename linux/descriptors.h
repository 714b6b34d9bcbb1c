// Descriptors that reach other processes: pidfds, pairs of sockets, and passing one over a socket.
#pragma once

#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"

namespace farseal::linux_host {

// Holds -1, with errno set, if that failed.
inline posix::Descriptor open_pidfd(pid_t process) {
  return posix::Descriptor(static_cast<int>(syscall(SYS_pidfd_open, process, 0)));
}

// Both are closed at an exec. Throws.
inline std::array<posix::Descriptor, 2> socket_pair(int type) {
  std::array<int, 2> ends{};
  posix::checked(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "create a socket");
  return {posix::Descriptor(ends[0]), posix::Descriptor(ends[1])};
}

// A cmsghdr with its data.
struct Rights {
  size_t length = CMSG_LEN(sizeof(int));
  int level = SOL_SOCKET;
  int type = SCM_RIGHTS;
  int descriptor = -1;
};
static_assert(sizeof(Rights) == CMSG_SPACE(sizeof(int)));

// A descriptor cannot travel without some bytes. Throws.
template <typename Message = char>
void send_descriptor(int socket, int descriptor, Message message = {}) {
  Rights rights{.descriptor = descriptor};
  iovec data{&message, sizeof(message)};
  const msghdr header{nullptr, 0, &data, 1, &rights, sizeof(rights), 0};
  posix::checked(sendmsg(socket, &header, MSG_NOSIGNAL), "pass a descriptor");
}

}  // namespace farseal::linux_host
