// Passing a descriptor over a Unix socket.
#pragma once

#include <sys/socket.h>

#include "posix/descriptor.h"
#include "posix/error.h"

namespace farseal::run {

// A cmsghdr with its data.
struct Rights {
  size_t length = CMSG_LEN(sizeof(int));
  int level = SOL_SOCKET;
  int type = SCM_RIGHTS;
  int descriptor = -1;
};

inline void send_descriptor(int socket, int descriptor) {
  Rights rights{.descriptor = descriptor};
  char byte = 0;
  iovec data{&byte, 1};
  const msghdr message{nullptr, 0, &data, 1, &rights, sizeof(rights), 0};
  posix::checked(sendmsg(socket, &message, MSG_NOSIGNAL), "pass a descriptor");
}

}  // namespace farseal::run
