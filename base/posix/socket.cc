#include "base/posix/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>

#include "base/posix/error.h"

namespace farseal::posix {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

Descriptor open_socket(const SocketAddress& address) {
  Descriptor opened(
      checked(socket(address.storage.ss_family, SOCK_STREAM | socket_flags, 0), "create a socket"));
  set_option(opened.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // accepted sockets inherit it
  // Where BBR is the default congestion control, it paces even loopback traffic, and stalls for 200 ms at a
  // time to measure the round trip.
  constexpr std::string_view unpaced = "reno";
  if (address.is_loopback())
    setsockopt(opened.get(), IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
  return opened;
}

}  // namespace

SocketAddress SocketAddress::of_this_end(int socket) {
  SocketAddress address;
  checked(getsockname(socket, address.get(), &address.length), "read a socket's address");
  return address;
}

SocketAddress SocketAddress::of_peer(int socket) {
  SocketAddress address;
  checked(getpeername(socket, address.get(), &address.length), "read the peer's address");
  return address;
}

bool SocketAddress::is_loopback() const {
  if (storage.ss_family == AF_INET)
    return ntohl(reinterpret_cast<const sockaddr_in&>(storage).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr);
}

u16 SocketAddress::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port);
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::vector<SocketAddress> resolve(const std::string& host, u16 port) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found); error != 0)
    fail("cannot resolve ", host, ": ", gai_strerror(error));
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    address.length = entry->ai_addrlen;
    std::memcpy(address.get(), entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(found);
  return addresses;
}

Descriptor start_connecting(const SocketAddress& address) {
  Descriptor socket = open_socket(address);
  if (connect(socket.get(), address.get(), address.length) != 0 && errno != EINPROGRESS)
    fail(std::strerror(errno));
  return socket;
}

void finish_connecting(int socket) {
  int error = 0;
  socklen_t length = sizeof(error);
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length);
  if (error != 0) fail(std::strerror(error));
}

Descriptor listen_tcp(const SocketAddress& address) {
  Descriptor socket = open_socket(address);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  const bool listening =
      bind(socket.get(), address.get(), address.length) == 0 && listen(socket.get(), SOMAXCONN) == 0;
  if (const int error = errno; !listening)
    fail("cannot listen on ", address.host(), " port ", address.port(), ": ", std::strerror(error));
  return socket;
}

Descriptor accept_tcp(int listener) { return Descriptor(accept4(listener, nullptr, nullptr, socket_flags)); }

void keep_alive(int socket, u64 silence_ns) {
  const int seconds = static_cast<int>(std::clamp<u64>(silence_ns / 1'000'000'000, 1, 32767));
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, std::max(seconds / 4, 1));
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, std::max(seconds / 8, 1));
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);
}

}  // namespace farseal::posix
