// The options and flags that a program can tell are at work, and the arguments that are refused.
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <climits>

#include "tests/programs/conformance/sockets.h"

namespace conformance {
namespace {

int with_option(int type, int name) {
  const int descriptor = socket(AF_INET, type, 0);
  set_option(descriptor, SOL_SOCKET, name, 1);
  return descriptor;
}

size_t bytes_that_fit(int descriptor) {
  static char buffer[1000];
  size_t total = 0;
  for (ssize_t count = 0; (count = send(descriptor, buffer, sizeof(buffer), MSG_DONTWAIT)) > 0;)
    total += count;
  CHECK(errno == EAGAIN);
  return total;
}

BEHAVIOUR(sockets, whole_loopback_network) {
  const int listener = listening_at(ip_address("127.9.8.7"));
  const auto [client, server] = connection(listener);
  CHECK(address_of(server) == address_of(listener) &&
        address_of(client) == ip_address("127.0.0.1", address_of(client).port()));
  CHECK_FAILS(
      connect_to(socket(AF_INET, SOCK_STREAM, 0), ip_address("127.9.8.6", address_of(listener).port())),
      ECONNREFUSED);
  CHECK_FAILS(bind_to(socket(AF_INET, SOCK_STREAM, 0), ip_address("192.0.2.1")), EADDRNOTAVAIL);
}

BEHAVIOUR(sockets, reusing_a_port) {
  const int first = bound(SOCK_STREAM, with_option(SOCK_STREAM | SOCK_NONBLOCK, SO_REUSEPORT));
  const int second = with_option(SOCK_STREAM | SOCK_NONBLOCK, SO_REUSEPORT);
  CHECK(listen(first, 64) == 0 && bind_to(second, address_of(first)) == 0 && listen(second, 64) == 0);
  CHECK_FAILS(bind_to(socket(AF_INET, SOCK_STREAM, 0), address_of(first)), EADDRINUSE);
  for (int count = 0; count < 60; ++count) CHECK(connect_to(socket(AF_INET, SOCK_STREAM, 0), first) == 0);
  CHECK(await_events(first, POLLIN) == POLLIN && await_events(second, POLLIN) == POLLIN);
}

BEHAVIOUR(sockets, reusing_an_address) {
  for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
    const int first = bound(type, with_option(type, SO_REUSEADDR));
    const int second = with_option(type, SO_REUSEADDR);
    CHECK(bind_to(second, address_of(first)) == 0);
    if (type == SOCK_DGRAM) continue;
    CHECK(listen(first, 1) == 0);
    CHECK_FAILS(listen(second, 1), EADDRINUSE);
  }
}

BEHAVIOUR(sockets, buffer_sizes) {
  const Connection local = local_pair(SOCK_STREAM);
  const int listener = listening();
  set_option(listener, SOL_SOCKET, SO_RCVBUF, 4096);
  const Connection tcp = connection(listener);
  CHECK(option(tcp.server, SOL_SOCKET, SO_RCVBUF) == 8192);
  for (const int client : {local.client, tcp.client}) {
    set_option(client, SOL_SOCKET, SO_SNDBUF, 4096);
    CHECK(option(client, SOL_SOCKET, SO_SNDBUF) == 8192 && bytes_that_fit(client) < 50'000);
  }
  const int server = bound(SOCK_DGRAM | SOCK_NONBLOCK);
  set_option(server, SOL_SOCKET, SO_RCVBUF, 0);
  for (int count = 0; count < 100; ++count) CHECK(send_to(server, "x", address_of(server)) == 1);
  await_events(server, POLLIN);
  int kept = 0;
  for (char byte = 0; read(server, &byte, 1) == 1;) ++kept;
  CHECK(kept < 100);
}

BEHAVIOUR(sockets, tcp_lingering_for_no_time_resets) {
  const auto [client, server] = connection();
  set_option(server, SOL_SOCKET, SO_LINGER, linger{1, 0});
  CHECK(close(server) == 0 && (await_events(client, POLLIN) & POLLERR) != 0);
  CHECK(option(client, SOL_SOCKET, SO_ERROR) == ECONNRESET);
}

BEHAVIOUR(sockets, tcp_peeking_and_discarding) {
  const Connection ends = connection();
  char buffer[8] = {};
  put(ends.client, "abc");
  const auto writer = soon([&] { put(ends.client, "def"); });
  CHECK(recv(ends.server, buffer, 6, MSG_PEEK | MSG_WAITALL) == 6 && strcmp(buffer, "abcdef") == 0);
  CHECK(recv(ends.server, nullptr, 4, MSG_TRUNC) == 4 && reads(ends.server, "ef"));
}

BEHAVIOUR(sockets, tcp_full_backlog) {
  const int listener = listening_at(ip_address("127.0.0.1"), SOCK_STREAM, 0);
  const int first = socket(AF_INET, SOCK_STREAM, 0);
  const int second = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  CHECK(connect_to(first, listener) == 0 && await_events(listener, POLLIN) == POLLIN);
  CHECK_FAILS(connect_to(second, listener), EINPROGRESS);
  CHECK_FAILS(connect_to(second, listener), EALREADY);
  CHECK(events_now(second, POLLOUT) == 0 && accept(listener, nullptr, nullptr) >= 0);
  CHECK(await_events(second, POLLOUT) == POLLOUT && await_events(listener, POLLIN) == POLLIN &&
        close(listener) == 0);
  CHECK((await_events(second, POLLIN) & POLLERR) != 0 && option(second, SOL_SOCKET, SO_ERROR) == ECONNRESET);
}

BEHAVIOUR(sockets, tcp_end_is_an_edge) {
  const auto [client, server] = connection();
  const int epoll = epoll_create1(0);
  epoll_event event{EPOLLIN | EPOLLET, {}};
  put(client, "unread");
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event) == 0 && epoll_wait(epoll, &event, 1, -1) == 1);
  CHECK(close(client) == 0 && epoll_wait(epoll, &event, 1, -1) == 1);
}

BEHAVIOUR(sockets, tcp_second_call_is_an_edge) {
  const int server = bound(SOCK_STREAM);
  const int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  const int epoll = epoll_create1(0);
  epoll_event event{EPOLLOUT | EPOLLET, {}};
  CHECK_FAILS(connect_to(client, server), EINPROGRESS);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, client, &event) == 0 && epoll_wait(epoll, &event, 1, -1) == 1);
  CHECK_FAILS(connect_to(client, server), ECONNREFUSED);
  CHECK(listen(server, 1) == 0 && epoll_wait(epoll, &event, 1, 0) >= 0);  // takes any edge so far
  CHECK_FAILS(connect_to(client, server), EINPROGRESS);
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == EPOLLOUT);
}

BEHAVIOUR(sockets, shutdown_ends_a_waiting_write) {
  for (const Connection& ends : {connection(), local_pair(SOCK_STREAM)}) {
    bytes_that_fit(ends.client);
    const auto stopper = soon([&] { CHECK(shutdown(ends.client, SHUT_WR) == 0); });
    while (send(ends.client, "x", 1, MSG_NOSIGNAL) == 1) continue;
    CHECK(errno == EPIPE);
  }
}

BEHAVIOUR(sockets, udp_headers) {
  const int server = bound_at(ip_address("127.0.0.9"), SOCK_DGRAM);
  const int client = socket(AF_INET, SOCK_DGRAM, 0);
  for (const int name : {IP_PKTINFO, IP_RECVTTL, IP_RECVTOS}) set_option(server, IPPROTO_IP, name, 1);
  set_option(client, IPPROTO_IP, IP_TTL, char{9});
  CHECK(connect_to(client, server) == 0 && send_with(client, "x", IPPROTO_IP, IP_TOS, 16) == 1);
  Received received(server, "x");
  const auto information = received.value<in_pktinfo>(IPPROTO_IP, IP_PKTINFO);
  CHECK(information.ipi_ifindex == 1 && information.ipi_addr.s_addr == inet_addr("127.0.0.9"));
  CHECK(received.value<int>(IPPROTO_IP, IP_TTL) == 9 && received.value<char>(IPPROTO_IP, IP_TOS) == 16);
  CHECK(send_with(client, "y", IPPROTO_IP, IP_PKTINFO, in_pktinfo{0, {inet_addr("127.0.0.5")}, {}}) == 1);
  CHECK(sender_of(server, "y") == ip_address("127.0.0.5", address_of(client).port()));
}

BEHAVIOUR(sockets, udp_in_pieces) {
  const int server = bound(SOCK_DGRAM);
  CHECK(send_to(server, "one ", address_of(server), MSG_MORE) == 4 && events_now(server, POLLIN) == 0);
  CHECK(send_to(server, "datagram", address_of(server)) == 8 && await_events(server, POLLIN) == POLLIN);
  CHECK(read(server, nullptr, 0) == 0 && reads(server, "one datagram"));
}

BEHAVIOUR(sockets, bad_arguments) {
  CHECK_FAILS(socket(AF_INET, SOCK_STREAM | 0x100, 0), EINVAL);
  CHECK_FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
  CHECK_FAILS(socket(AF_UNIX, SOCK_STREAM, IPPROTO_TCP), EPROTONOSUPPORT);
  CHECK_FAILS(socket(AF_UNIX, SOCK_RDM, 0), ESOCKTNOSUPPORT);
  CHECK_FAILS(socket(1000, SOCK_STREAM, 0), EAFNOSUPPORT);
  const int listener = listening();
  const auto [client, server] = connection(listener);
  Address address;
  int number = 0;
  CHECK_FAILS(getsockname(client, nullptr, &address.length), EFAULT);
  CHECK_FAILS(shutdown(-1, 7), EBADF);
  CHECK_FAILS(shutdown(client, 7), EINVAL);
  for (const int end : {client, server}) CHECK_FAILS(bind_to(end, ip_address("127.0.0.1")), EINVAL);
  CHECK_FAILS(listen(client, 1), EINVAL);
  CHECK_FAILS(ioctl(listener, FIONREAD, &number), EINVAL);
  CHECK_FAILS(read(listener, &number, 1), ENOTCONN);
  CHECK_FAILS(read(socket(AF_UNIX, SOCK_STREAM, 0), &number, 1), EINVAL);
  CHECK_FAILS(setsockopt(client, SOL_SOCKET, SO_KEEPALIVE, &number, -1), EINVAL);
  CHECK_FAILS(try_option(client, SOL_SOCKET, SO_KEEPALIVE, char{1}), EINVAL);
  CHECK_FAILS(try_option(client, SOL_SOCKET, SO_TYPE, 1), ENOPROTOOPT);
  CHECK_FAILS(try_option(client, IPPROTO_IP, IP_TTL, 0), EINVAL);
  CHECK_FAILS(try_option(client, IPPROTO_IP, IP_MTU_DISCOVER, 99), EINVAL);
  CHECK_FAILS(try_option(client, IPPROTO_TCP, TCP_USER_TIMEOUT, -1), EINVAL);
  CHECK_FAILS(try_option(client, IPPROTO_TCP, TCP_KEEPCNT, 128), EINVAL);
  CHECK_FAILS(try_option(bound(SOCK_DGRAM), IPPROTO_TCP, TCP_NODELAY, 1), ENOPROTOOPT);
  CHECK_FAILS(try_option(local_pair(SOCK_STREAM).client, IPPROTO_TCP, TCP_NODELAY, 1), EOPNOTSUPP);
  msghdr message = message_of(nullptr, IOV_MAX + 1);
  CHECK_FAILS(sendmsg(client, &message, 0), EMSGSIZE);
  message = {address.generic(), ~0U, nullptr, 0, nullptr, 0, 0};
  CHECK_FAILS(recvmsg(client, &message, MSG_DONTWAIT), EINVAL);
}

}  // namespace
}  // namespace conformance
