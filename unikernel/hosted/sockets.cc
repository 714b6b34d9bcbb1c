#include "unikernel/hosted/sockets.h"

#include <netinet/in.h>

#include "base/posix/error.h"
#include "base/posix/signal_safe.h"
#include "fabric/cluster/resolver.h"
#include "unikernel/hosted/descriptors.h"
#include "unikernel/net/ports.h"
#include "unikernel/net/stack.h"

namespace farseal {

using namespace kernel;

int kernel::error_of(const Connection& connection) {
  return connection.timed_out() ? ETIMEDOUT : connection.was_open() ? ECONNRESET : ECONNREFUSED;
}

void kernel::transmit(HostedDescriptor& socket) {
  socket.connection->push();
  socket.unannounced_bytes = 0;
  socket.awaits_answer = true;
}

// The window may have closed, with nothing else to reopen it.
void kernel::note_room(HostedDescriptor& socket, size_t bytes) {
  socket.unannounced_bytes += bytes;
  if (socket.unannounced_bytes < socket_buffer_bytes / 2) return;
  socket.connection->push();
  socket.unannounced_bytes = 0;
}

Endpoint kernel::endpoint_of(const posix::SocketAddress& address) {
  sockaddr_in internet{};
  std::memcpy(&internet, &address.storage, sizeof(internet));
  return {__builtin_bswap32(internet.sin_addr.s_addr), __builtin_bswap16(internet.sin_port)};
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): Linux's has state
std::vector<posix::SocketAddress> fabric::Resolver::resolve(const std::string& host, u16 port,
                                                            const posix::Deadline& /*deadline*/) {
  const std::optional<u32> parsed = parse_address(host);
  if (!parsed) posix::fail("the kernel cannot resolve ", host, ", and needs an IPv4 address");
  const sockaddr_in internet{AF_INET, __builtin_bswap16(port), {__builtin_bswap32(*parsed)}, {}};
  posix::SocketAddress address{.length = sizeof(internet)};
  std::memcpy(&address.storage, &internet, sizeof(internet));
  return {address};
}

posix::Descriptor posix::start_connecting(const SocketAddress& address) {
  const Endpoint remote = endpoint_of(address);
  Descriptor socket(open_descriptor());
  const NetworkLocked locked;
  if (!has_route_to(remote.address)) fail("there is no route to it");
  PortClaim claim;  // the connection itself then keeps others off the port
  if (!claim.take(Protocol::tcp, {own_address().address, 0})) fail("the program has taken every port");
  Connection* connection = Connection::dial_for_kernel(claim.endpoint(), remote, socket_buffer_bytes);
  claim.release();
  if (connection == nullptr) fail("the kernel's RAM is short");
  connection->tune(true);
  hosted_descriptor(socket.get()).connection = connection;
  pump_network();
  return socket;
}

void posix::finish_connecting(int socket) {
  const NetworkLocked locked;
  const Connection& connection = *hosted_descriptor(socket).connection;
  if (connection.is_closed()) fail(std::strerror(error_of(connection)));
}

i64 posix::send_now(int socket, std::span<const u8> bytes) {
  HostedDescriptor& descriptor = hosted_descriptor(socket);
  Connection& connection = *descriptor.connection;
  const NetworkLocked locked;
  if (connection.is_closed()) return -error_of(connection);
  const size_t sent = connection.send(bytes);
  if (sent == 0) return -EAGAIN;
  transmit(descriptor);
  return static_cast<i64>(sent);
}

i64 posix::receive_now(int socket, std::span<u8> bytes) {
  HostedDescriptor& descriptor = hosted_descriptor(socket);
  Connection& connection = *descriptor.connection;
  poll_network();
  const NetworkLocked locked;
  if (connection.received() == 0) {
    if (connection.peer_has_finished()) return 0;
    return connection.is_closed() ? -error_of(connection) : -EAGAIN;
  }
  const size_t received = connection.peek(bytes);
  connection.consume(received);
  descriptor.awaits_answer = false;
  note_room(descriptor, received);
  return static_cast<i64>(received);
}

}  // namespace farseal
