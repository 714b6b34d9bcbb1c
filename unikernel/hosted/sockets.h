// The hosted code's TCP, over the kernel's own stack.
#pragma once

#include "base/posix/socket.h"
#include "unikernel/net/addresses.h"

namespace farseal::kernel {

// For each direction of a connection.
inline constexpr size_t socket_buffer_bytes = 128 * kib;

// The kernel resolves nothing but IPv4 addresses, so every address is one.
Endpoint endpoint_of(const posix::SocketAddress& address);

}  // namespace farseal::kernel
