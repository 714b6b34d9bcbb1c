#include "unikernel/net/internet_socket.h"

#include <netinet/in.h>

#include "unikernel/net/stack.h"
#include "unikernel/process/credentials.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

bool announces;

}  // namespace

InternetSocket::InternetSocket(int socket_domain, int socket_style, int socket_protocol)
    : Socket(socket_domain, socket_style, socket_protocol) {
  claim.binding = {static_cast<Protocol>(protocol), {domain == AF_INET ? IpAddress::v4(0) : IpAddress{}}};
}

InternetSocket::~InternetSocket() {
  const NetworkLocked locked;
  claim.release();
  forget_observer(*this);
}

i64 InternetSocket::bind(const SocketAddress& address) {
  const NetworkLocked locked;
  Binding wanted = claim.binding;
  if (const i64 error = parse(address, wanted.local)) return error;
  const auto& [own, port] = wanted.local;
  if (wanted.only_v6 && own.is_v4()) return -EINVAL;
  // No group can be joined, so a socket that is bound to a group would wait in vain.
  if (!own.is_any() && !is_own(own) && !is_broadcast(own)) return -EADDRNOTAVAIL;
  if (port != 0 && port < IPPORT_RESERVED && !has_capability(CAP_NET_BIND_SERVICE)) return -EACCES;
  if (has_port()) return -EINVAL;
  return claim.take(wanted) ? 0 : -EADDRINUSE;
}

void InternetSocket::apply_options() {
  const NetworkLocked locked;
  claim.binding.only_v6 = options.only_v6 != 0;
  claim.binding.reuses_address = options.reuse_address != 0;
  claim.binding.reuses_port = options.reuse_port != 0;
}

bool InternetSocket::claim_any_port() {
  Binding wanted = claim.binding;
  wanted.local.port = 0;
  return claim.is_held() || claim.take(wanted);
}

// A launcher forwards only IPv4, so a socket of both versions is announced as one of that.
void InternetSocket::announce() const {
  if (!announces || protocol == IPPROTO_UDPLITE) return;
  IpEndpoint local = claim.binding.local;
  if (claim.binding.covers(IpAddress::v4(0))) local.address = IpAddress::v4(0);
  report(Text("listening on ", style == SOCK_STREAM ? "tcp " : "udp ", describe_ip(local)));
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

i64 InternetSocket::parse(const SocketAddress& address, IpEndpoint& endpoint) const {
  constexpr size_t v6_without_scope = offsetof(sockaddr_in6, sin6_scope_id);
  if (address.size < (domain == AF_INET ? sizeof(sockaddr_in) : v6_without_scope)) return -EINVAL;
  if (family_of(address) != domain) return -EAFNOSUPPORT;
  auto v4 = load<sockaddr_in>(address.bytes.data());
  auto v6 = load<sockaddr_in6>(address.bytes.data());
  endpoint = {IpAddress::read(domain == AF_INET ? bytes_of(v4.sin_addr) : bytes_of(v6.sin6_addr)),
              __builtin_bswap16(v4.sin_port)};
  if (!endpoint.address.needs_scope()) return 0;
  if (address.size < sizeof(v6) || v6.sin6_scope_id == 0)
    return claim.binding.local.address.needs_scope() ? 0 : -EINVAL;
  return v6.sin6_scope_id == nic_interface && has_nic() ? 0
         : v6.sin6_scope_id == loopback_interface       ? -EADDRNOTAVAIL
                                                        : -ENODEV;
}

i64 InternetSocket::parse_remote(const SocketAddress& address, IpEndpoint& remote) const {
  if (domain == AF_INET6 && style == SOCK_DGRAM && family_of(address) == AF_INET) {
    if (address.size < sizeof(sockaddr_in)) return -EINVAL;
    auto v4 = load<sockaddr_in>(address.bytes.data());
    remote = {IpAddress::read(bytes_of(v4.sin_addr)), __builtin_bswap16(v4.sin_port)};
  } else if (const i64 error = parse(address, remote)) {
    return error == -EADDRNOTAVAIL || error == -ENODEV ? -ENETUNREACH : error;
  }
  const IpAddress& own = claim.binding.local.address;
  IpAddress& destination = remote.address;
  if (destination.is_any() && (own.is_v4() || destination.is_v4()))
    destination = own.is_v4() && is_own(own) ? own : IpAddress::v4(loopback_address);
  if (destination.is_any()) destination = v6_loopback_address;
  if (own.is_v4() && !destination.is_v4()) return -EAFNOSUPPORT;
  if (destination.is_v4() && !own.is_v4() && !claim.binding.covers(destination)) return -ENETUNREACH;
  if (!has_route_to(destination)) return -ENETUNREACH;
  return own.is_loopback() && !is_own(destination) ? (own.is_v4() ? -EINVAL : -ENETUNREACH) : 0;
}

IpAddress InternetSocket::source_towards(const IpAddress& destination) const {
  const IpAddress& own = claim.binding.local.address;
  return own.is_any() || is_broadcast(own) ? source_for(destination) : own;
}

SocketAddress InternetSocket::spell(const IpEndpoint& endpoint) const {
  const u16 port = __builtin_bswap16(endpoint.port);
  if (domain == AF_INET)
    return as_socket_address(sockaddr_in{AF_INET, port, {__builtin_bswap32(endpoint.address.as_v4())}, {}});
  sockaddr_in6 v6{AF_INET6, port, 0, {}, endpoint.address.needs_scope() ? nic_interface : 0};
  endpoint.address.write(bytes_of(v6.sin6_addr));
  return as_socket_address(v6);
}

void announce_listeners() { announces = true; }

}  // namespace farseal::kernel
