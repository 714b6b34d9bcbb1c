#include <netinet/in.h>

#include "tests/programs/conformance/sockets.h"

namespace conformance {
namespace {

bool lacks_ipv6() {
  if (bind_to(socket(AF_INET6, SOCK_DGRAM, 0), ip_address("::1")) == 0) return false;
  skip("the loopback has no IPv6 address");
  return true;
}

int v6_socket(int type, int only_v6) {
  const int descriptor = socket(AF_INET6, type, 0);
  set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, only_v6);
  // A host with other interfaces keeps the address :: to its loopback. The unikernel has no such option.
  setsockopt(descriptor, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3);
  return descriptor;
}

BEHAVIOUR(sockets, ipv6_stream) {
  if (lacks_ipv6()) return;
  const int listener = listening_at(ip_address("::1"));
  const auto [client, server] = connection(listener);
  CHECK(address_of(server, getpeername) == ip_address("::1", address_of(client).port()));
  CHECK(option(server, SOL_SOCKET, SO_DOMAIN) == AF_INET6);
  put(client, "six");
  CHECK(reads(server, "six"));
  const uint16_t port = address_of(listener).port();
  CHECK(address_of(connection_by(ip_address("::", port), listener).client, getpeername) ==
        address_of(listener));
  CHECK_FAILS(connect_to(socket(AF_INET6, SOCK_STREAM, 0), bound_at(ip_address("::1"), SOCK_STREAM)),
              ECONNREFUSED);
}

BEHAVIOUR(sockets, ipv6_takes_ipv4_too) {
  if (lacks_ipv6()) return;
  const int listener = v6_socket(SOCK_STREAM, 0);
  CHECK(bind_to(listener, ip_address("::")) == 0 && listen(listener, 4) == 0);
  const uint16_t port = address_of(listener).port();
  const auto [client, server] = connection_by(ip_address("127.0.0.1", port), listener);
  CHECK(address_of(server) == ip_address("::ffff:127.0.0.1", port));
  CHECK(address_of(server, getpeername) == ip_address("::ffff:127.0.0.1", address_of(client).port()));
  connection_by(ip_address("::1", port), listener);
  CHECK_FAILS(bind_to(socket(AF_INET, SOCK_STREAM, 0), ip_address("0.0.0.0", port)), EADDRINUSE);
  CHECK_FAILS(try_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1), EINVAL);

  const int v4 = bound(SOCK_DGRAM);
  const int both = v6_socket(SOCK_DGRAM, 0);
  const Address mapped = ip_address("::ffff:127.0.0.1", address_of(v4).port());
  CHECK(send_to(both, "?", mapped) == 1 && send_to(v4, "!", sender_of(v4, "?")) == 1 &&
        sender_of(both, "!") == mapped);
}

BEHAVIOUR(sockets, ipv6_only) {
  if (lacks_ipv6()) return;
  const int v4 = listening();
  const uint16_t port = address_of(v4).port();
  const int v6 = v6_socket(SOCK_STREAM, 1);
  CHECK_FAILS(bind_to(v6, ip_address("::ffff:127.0.0.1")), EINVAL);
  CHECK_FAILS(connect_to(v6_socket(SOCK_STREAM, 1), ip_address("::ffff:127.0.0.1", port)), ENETUNREACH);
  CHECK(bind_to(v6, ip_address("::", port)) == 0 && listen(v6, 4) == 0);
  connection(v4);
  connection_by(ip_address("::1", port), v6);
  CHECK_FAILS(connect_to(socket(AF_INET, SOCK_STREAM, 0), ip_address("127.0.0.2", port)), ECONNREFUSED);
}

BEHAVIOUR(sockets, ipv6_bad_addresses) {
  if (lacks_ipv6()) return;
  const int descriptor = socket(AF_INET6, SOCK_STREAM, 0);
  CHECK_FAILS(bind_to(descriptor, ip_address("127.0.0.1")), EINVAL);
  CHECK_FAILS(bind_to(descriptor, ip_address("2001:db8::1")), EADDRNOTAVAIL);
  CHECK_FAILS(bind_to(descriptor, ip_address("fe80::1")), EINVAL);  // it has no scope
  CHECK_FAILS(bind_to(socket(AF_INET, SOCK_STREAM, 0), ip_address("::1")), EAFNOSUPPORT);
  CHECK_FAILS(try_option(socket(AF_INET, SOCK_STREAM, 0), IPPROTO_IPV6, IPV6_V6ONLY, 1), ENOPROTOOPT);
}

BEHAVIOUR(sockets, ipv6_datagram_headers) {
  if (lacks_ipv6()) return;
  const int server = bound_at(ip_address("::1"), SOCK_DGRAM);
  const int client = socket(AF_INET6, SOCK_DGRAM, 0);
  for (const int name : {IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS})
    set_option(server, IPPROTO_IPV6, name, 1);
  set_option(client, IPPROTO_IPV6, IPV6_TCLASS, 32);
  CHECK(connect_to(client, server) == 0 && send_with(client, "x", IPPROTO_IPV6, IPV6_HOPLIMIT, 7) == 1);
  Received received(server, "x");
  const auto information = received.value<in6_pktinfo>(IPPROTO_IPV6, IPV6_PKTINFO);
  CHECK(IN6_IS_ADDR_LOOPBACK(&information.ipi6_addr) && information.ipi6_ifindex == 1);
  CHECK(received.value<int>(IPPROTO_IPV6, IPV6_HOPLIMIT) == 7 &&
        received.value<int>(IPPROTO_IPV6, IPV6_TCLASS) == 32);
  CHECK_FAILS(send_with(client, "x", IPPROTO_IPV6, IPV6_HOPLIMIT, 256), EINVAL);
  static char longest[65'528];
  CHECK_FAILS(send(client, longest, sizeof(longest), 0), EMSGSIZE);
  CHECK(send(client, longest, sizeof(longest) - 1, 0) == sizeof(longest) - 1);
}

}  // namespace
}  // namespace conformance
