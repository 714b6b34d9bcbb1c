// How a tenant opens a tcp:// data connection.
#pragma once

#include "fabric/channel.h"

namespace farseal::fabric {

// Gives a socket that the node has admitted. Throws.
posix::Descriptor attach_tcp(const Dial& dial);

// For such a socket. Linux's is a TcpChannel, and the kernel has one that needs no buffers.
std::unique_ptr<Channel> make_tcp_channel(posix::Descriptor socket);

}  // namespace farseal::fabric
