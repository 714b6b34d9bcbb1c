// The hosted code's TCP, over the kernel's own stack.
#pragma once

#include "base/posix/socket.h"
#include "unikernel/hosted/descriptors.h"

namespace farseal::kernel {

// For each direction of a connection.
inline constexpr size_t socket_buffer_bytes = 128 * kib;

// The kernel resolves nothing but IPv4 addresses, so every address is one.
Endpoint endpoint_of(const posix::SocketAddress& address);

// The errno for a connection that is closed.
int error_of(const Connection& connection);

// These two need the network's lock. The first is for when a socket has been given bytes to send, and the
// second for when bytes have been taken from it.
void transmit(HostedDescriptor& socket);
void note_room(HostedDescriptor& socket, size_t bytes);

}  // namespace farseal::kernel
