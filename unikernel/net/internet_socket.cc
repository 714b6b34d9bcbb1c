#include "unikernel/net/internet_socket.h"

#include <netinet/in.h>

#include "unikernel/net/stack.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constinit List<InternetSocket> sockets;
bool announces;

}  // namespace

InternetSocket::InternetSocket(int socket_style) : Socket(AF_INET, socket_style) { sockets.push_back(*this); }

InternetSocket::~InternetSocket() {
  const NetworkLocked locked;
  claim.release();
  sockets.remove(*this);
}

i64 InternetSocket::bind(const SocketAddress& address) {
  Endpoint wanted;
  if (const i64 error = parse(address, wanted)) return error;
  const NetworkLocked locked;
  if (wanted.address != 0 && !is_own(wanted.address)) return -EADDRNOTAVAIL;
  return claim.is_held() ? -EINVAL : claim_port(wanted);
}

i64 InternetSocket::claim_port(Endpoint wanted) {
  return claim.is_held() || claim.take(style == SOCK_STREAM ? Protocol::tcp : Protocol::udp, wanted)
             ? 0
             : -EADDRINUSE;
}

void InternetSocket::announce() const {
  if (announces)
    report(Text("listening on ", style == SOCK_STREAM ? "tcp " : "udp ", describe(claim.endpoint())));
}

u32 InternetSocket::events() {
  const NetworkLocked locked;
  const u32 now = look().events;
  last_.events &= now;  // so that whatever the caller now waits for counts as new
  return now;
}

void InternetSocket::refresh() {
  const Reading now = look();
  const Reading old = std::exchange(last_, now);
  const u32 happened = (now.events & ~old.events) | (now.arrivals > old.arrivals ? now.events & readable : 0);
  if (happened != 0) notify(watchers, happened);
}

i64 InternetSocket::parse(const SocketAddress& address, Endpoint& endpoint) {
  if (address.size < sizeof(sockaddr_in)) return -EINVAL;
  const auto internet = load<sockaddr_in>(address.bytes.data());
  endpoint = {__builtin_bswap32(internet.sin_addr.s_addr), __builtin_bswap16(internet.sin_port)};
  return internet.sin_family == AF_INET ? 0 : -EAFNOSUPPORT;
}

i64 InternetSocket::parse_remote(const SocketAddress& address, Endpoint& endpoint) {
  if (const i64 error = parse(address, endpoint)) return error;
  if (endpoint.address == 0) endpoint.address = loopback_address;
  return has_route_to(endpoint.address) ? 0 : -ENETUNREACH;
}

SocketAddress InternetSocket::spell(Endpoint endpoint) {
  sockaddr_in internet{AF_INET, __builtin_bswap16(endpoint.port), {__builtin_bswap32(endpoint.address)}, {}};
  SocketAddress address{{}, sizeof(internet)};
  std::ranges::copy(bytes_of(internet), address.bytes.begin());
  return address;
}

void announce_listeners() { announces = true; }

void refresh_internet_sockets() {
  if (sockets.empty()) return;
  const NetworkLocked locked;
  for (InternetSocket& socket : sockets) socket.refresh();
}

}  // namespace farseal::kernel
