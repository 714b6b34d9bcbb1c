#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "tests/programs/conformance/sockets.h"

namespace conformance {
namespace {

void check_both_ways_at_once(Connection ends, size_t bytes) {
  in_parallel(4, [&](int role) {
    const int end = role % 2 == 0 ? ends.client : ends.server;
    if (role < 2) return CHECK(reads_pattern_to_end(end, bytes));
    write_pattern(end, bytes);
    CHECK(shutdown(end, SHUT_WR) == 0);
  });
}

BEHAVIOUR(sockets, tcp_accept) {
  const int listener = listening(SOCK_NONBLOCK);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  Address peer;
  CHECK_FAILS(accept(listener, nullptr, nullptr), EAGAIN);
  CHECK_FAILS(accept(client, nullptr, nullptr), EINVAL);
  CHECK_FAILS(getpeername(client, peer.generic(), &peer.length), ENOTCONN);
  CHECK_FAILS(listen(Pipe().reader, 1), ENOTSOCK);
  CHECK(connect_to(client, listener) == 0 && await_events(listener, POLLIN) == POLLIN);
  const int server = accept4(listener, peer.generic(), &peer.length, SOCK_CLOEXEC);
  CHECK(fcntl(server, F_GETFD) == FD_CLOEXEC && (fcntl(server, F_GETFL) & O_NONBLOCK) == 0);
  CHECK(peer == address_of(client) && peer == address_of(server, getpeername) && peer != address_of(server));
  CHECK(address_of(server) == address_of(listener) && address_of(client, getpeername) == address_of(server));
  CHECK_FAILS(connect_to(client, listener), EISCONN);
  put(client, "x");
  CHECK(close(listener) == 0 && reads(server, "x"));
}

BEHAVIOUR(sockets, tcp_refused) {
  const int deaf = bound(SOCK_STREAM);  // keeps the port from everybody else
  CHECK_FAILS(connect_to(socket(AF_INET, SOCK_STREAM, 0), deaf), ECONNREFUSED);
  const int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  CHECK_FAILS(connect_to(client, deaf), EINPROGRESS);
  CHECK((await_events(client, POLLOUT) & POLLERR) != 0);
  CHECK(option(client, SOL_SOCKET, SO_ERROR) == ECONNREFUSED);
  CHECK(option(client, SOL_SOCKET, SO_ERROR) == 0);  // reading it clears it
}

BEHAVIOUR(sockets, tcp_many_nonblocking_connects) {
  const int listener = listening();
  int clients[40];
  for (int& client : clients) {
    client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(connect_to(client, listener) == 0 || errno == EINPROGRESS);
  }
  for (const int client : clients) {
    CHECK(await_events(client, POLLOUT) == POLLOUT && option(client, SOL_SOCKET, SO_ERROR) == 0);
  }
  for ([[maybe_unused]] const int client : clients) {
    const int server = accept(listener, nullptr, nullptr);
    const Address peer = address_of(server, getpeername);
    CHECK(write(server, &peer, sizeof(peer)) == sizeof(peer) && close(server) == 0);
  }
  for (const int client : clients) {
    Address own;
    await_events(client, POLLIN);
    CHECK(read(client, &own, sizeof(own)) == sizeof(own) && own == address_of(client));
  }
}

BEHAVIOUR(sockets, tcp_bulk) { check_both_ways_at_once(connection(), 3 * mebibyte); }

BEHAVIOUR(sockets, tcp_half_close) {
  const auto [client, server] = connection();
  put(client, "?");
  CHECK(shutdown(client, SHUT_WR) == 0 && reads(server, "?") && reads(server, ""));
  CHECK(events_now(server, POLLIN | POLLOUT | POLLRDHUP) == (POLLIN | POLLOUT | POLLRDHUP));
  CHECK_FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
  put(server, "!");
  CHECK(close(server) == 0 && reads(client, "!") && reads(client, ""));
  CHECK((await_events(client, 0) & POLLHUP) != 0);
}

BEHAVIOUR(sockets, tcp_data_outlives_close) {
  const auto [client, server] = connection();
  write_pattern(client, 10'000);
  CHECK(close(client) == 0);
  push_everything_out();
  CHECK(reads_pattern_to_end(server, 10'000));
}

BEHAVIOUR(sockets, tcp_reset) {
  count_deliveries(SIGPIPE);
  const auto [client, server] = connection();
  put(client, "unread, so that close resets");
  await_events(server, POLLIN);
  CHECK(close(server) == 0);
  char byte = 0;
  CHECK_FAILS(read(client, &byte, 1), ECONNRESET);
  CHECK_FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
  CHECK(deliveries(SIGPIPE) == 0);
  CHECK_FAILS(write(client, "x", 1), EPIPE);
  CHECK(deliveries(SIGPIPE) == 1);
}

BEHAVIOUR(sockets, tcp_writing_to_a_closed_peer) {
  const auto [client, server] = connection();
  CHECK(close(server) == 0 && reads(client, ""));
  wait_until([end = client] { return send(end, "x", 1, MSG_NOSIGNAL) == -1; });
  CHECK(errno == EPIPE || errno == ECONNRESET);
}

BEHAVIOUR(sockets, receive_flags) {
  for (const Connection ends : {connection(), local_pair(SOCK_STREAM)}) {
    char buffer[8] = {};
    int waiting = 0;
    CHECK_FAILS(recv(ends.server, buffer, 1, MSG_DONTWAIT), EAGAIN);
    put(ends.client, "abc");
    CHECK(recv(ends.server, buffer, 8, MSG_PEEK) == 3 && strcmp(buffer, "abc") == 0);
    CHECK(ioctl(ends.server, FIONREAD, &waiting) == 0 && waiting == 3);
    const auto writer = soon([&] {
      put(ends.client, "defg");
      CHECK(shutdown(ends.client, SHUT_WR) == 0);
    });
    CHECK(recv(ends.server, buffer, 6, MSG_WAITALL) == 6 && strcmp(buffer, "abcdef") == 0);
    CHECK(recv(ends.server, buffer, 6, MSG_WAITALL) == 1 && buffer[0] == 'g');
  }
}

BEHAVIOUR(sockets, address_in_use) {
  for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
    CHECK_FAILS(bind_to(socket(AF_INET, type, 0), address_of(bound(type))), EADDRINUSE);
  }
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int successor = socket(AF_INET, SOCK_STREAM, 0);
  for (const int each : {listener, successor}) set_option(each, SOL_SOCKET, SO_REUSEADDR, 1);
  CHECK(listen(bound(SOCK_STREAM, listener), 1) == 0);
  const Address address = address_of(listener);
  CHECK_FAILS(bind_to(successor, address), EADDRINUSE);
  const auto [client, server] = connection(listener);
  CHECK(close(server) == 0 && reads(client, "") && close(client) == 0 && close(listener) == 0);
  CHECK(bind_to(successor, address) == 0 && listen(successor, 1) == 0);  // despite TIME_WAIT
  connection(successor);
}

BEHAVIOUR(sockets, options) {
  const int listener = listening();
  const int client = connection(listener).client;
  CHECK(option(client, SOL_SOCKET, SO_TYPE) == SOCK_STREAM && option(client, SOL_SOCKET, SO_SNDBUF) > 0);
  CHECK(option(listener, SOL_SOCKET, SO_ACCEPTCONN) == 1 && option(client, SOL_SOCKET, SO_ACCEPTCONN) == 0);
  CHECK(option(client, IPPROTO_TCP, TCP_NODELAY) == 0 && option(client, SOL_SOCKET, SO_KEEPALIVE) == 0);
  set_option(client, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(client, SOL_SOCKET, SO_KEEPALIVE, 1);
  CHECK(option(client, IPPROTO_TCP, TCP_NODELAY) == 1 && option(client, SOL_SOCKET, SO_KEEPALIVE) == 1);
  for (const int each : {client, listener}) set_option(each, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 20'000});
  char byte = 0;
  const int64_t start = now();
  CHECK_FAILS(read(client, &byte, 1), EAGAIN);
  CHECK(now() - start >= 10 * millisecond);  // Linux counts it in ticks
  CHECK_FAILS(accept(listener, nullptr, nullptr), EAGAIN);
}

BEHAVIOUR(sockets, tcp_messages) {
  const auto [client, server] = connection();
  char text[] = "abcdef";
  iovec sent[] = {{text + 4, 2}, {text, 4}};
  iovec received[] = {{text, 1}, {text + 1, 5}};
  msghdr message = message_of(sent, 2);
  CHECK(sendmsg(client, &message, 0) == 6);
  message = message_of(received, 2);
  CHECK(recvmsg(server, &message, MSG_WAITALL) == 6 && message.msg_flags == 0 && strcmp(text, "efabcd") == 0);
}

BEHAVIOUR(sockets, tcp_edge_triggered) {
  constexpr size_t bytes = mebibyte;
  const Connection ends = connection();
  const int epoll = epoll_create1(0);
  epoll_event event{EPOLLIN | EPOLLRDHUP | EPOLLET, {}};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends.server, &event) == 0 && epoll_wait(epoll, &event, 1, 0) == 0);
  const Thread writer([&] {
    write_pattern(ends.client, bytes);
    CHECK(shutdown(ends.client, SHUT_WR) == 0);
  });
  size_t done = 0;
  do {
    CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
    char buffer[10'000];
    ssize_t count = 0;
    for (; (count = recv(ends.server, buffer, sizeof(buffer), MSG_DONTWAIT)) > 0; done += count) {
      CHECK(has_pattern(buffer, count, done));
    }
    CHECK(count == 0 || errno == EAGAIN);
  } while ((event.events & EPOLLRDHUP) == 0);
  CHECK(done == bytes);
}

BEHAVIOUR(sockets, tcp_writable_again) {
  const Connection ends = connection();
  char buffer[4 * page] = {};
  while (send(ends.client, buffer, sizeof(buffer), MSG_DONTWAIT) > 0) continue;
  CHECK(errno == EAGAIN);
  const int epoll = epoll_create1(0);
  epoll_event event{EPOLLOUT | EPOLLET, {}};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends.client, &event) == 0);
  const auto reader = soon([&] {
    while (read(ends.server, buffer, sizeof(buffer)) > 0) continue;
  });
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == EPOLLOUT && close(ends.client) == 0);
}

void check_datagrams(Connection ends) {
  char buffer[8192];
  for (const char* text : {"one", "", "three", "cut short", "cut again"}) put(ends.client, text);
  CHECK(recv(ends.server, buffer, 100, MSG_PEEK) == 3 && reads(ends.server, "one"));
  CHECK(reads(ends.server, "") && reads(ends.server, "three") &&
        recv(ends.server, buffer, 3, MSG_TRUNC) == 9);
  iovec part{buffer, 3};
  msghdr message = message_of(&part, 1);
  CHECK(recvmsg(ends.server, &message, 0) == 3 && message.msg_flags == MSG_TRUNC);
  CHECK_FAILS(recv(ends.server, buffer, 1, MSG_DONTWAIT), EAGAIN);
  write_pattern(ends.client, 8000);
  CHECK(read(ends.server, buffer, sizeof(buffer)) == 8000 && has_pattern(buffer, 8000));
}

BEHAVIOUR(sockets, udp_boundaries) {
  const Connection ends{socket(AF_INET, SOCK_DGRAM, 0), bound(SOCK_DGRAM)};
  CHECK_FAILS(send(ends.client, "x", 1, 0), EDESTADDRREQ);
  CHECK(connect_to(ends.client, ends.server) == 0);
  check_datagrams(ends);
  static char too_long[65'508];
  CHECK_FAILS(send(ends.client, too_long, sizeof(too_long), 0), EMSGSIZE);
}

BEHAVIOUR(sockets, udp_addresses) {
  const int server = bound(SOCK_DGRAM);
  const int client = bound(SOCK_DGRAM);
  Address sender;
  char byte = 0;
  CHECK(connect_to(client, server) == 0 && address_of(client, getpeername) == address_of(server));
  put(client, "?");
  CHECK(recvfrom(server, &byte, 1, 0, sender.generic(), &sender.length) == 1 && sender == address_of(client));
  CHECK(sendto(bound(SOCK_DGRAM), "stranger", 8, 0, sender.generic(), sender.length) == 8);
  CHECK(sendto(server, "peer", 4, 0, sender.generic(), sender.length) == 4 && reads(client, "peer"));
}

BEHAVIOUR(sockets, udp_refused) {
  const int gone = bound(SOCK_DGRAM);
  const int client = socket(AF_INET, SOCK_DGRAM, 0);
  CHECK(connect_to(client, gone) == 0 && close(gone) == 0);
  put(client, "anybody?");
  CHECK(await_events(client, POLLIN) == POLLERR);
  char byte = 0;
  CHECK_FAILS(read(client, &byte, 1), ECONNREFUSED);
  CHECK(events_now(client, POLLIN) == 0);
}

BEHAVIOUR(sockets, hints) {
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  set_option(descriptor, SOL_SOCKET, SO_REUSEPORT, 1);
  set_option(descriptor, IPPROTO_IP, IP_TOS, 16);
  for (const int name : {TCP_CORK, TCP_QUICKACK, TCP_DEFER_ACCEPT})
    set_option(descriptor, IPPROTO_TCP, name, 1);
  CHECK(option(descriptor, IPPROTO_IP, IP_TOS) == 16 && option(descriptor, IPPROTO_TCP, TCP_CORK) == 1);
}

BEHAVIOUR(sockets, tcp_full_buffer_then_close) {
  for (size_t bytes = 65'534; bytes <= 65'538; ++bytes) {
    const auto [client, server] = connection();
    const Thread writer([bytes, client = client] {
      write_pattern(client, bytes);
      close(client);
    });
    sleep_for(20 * millisecond);
    CHECK(reads_pattern_to_end(server, bytes));
  }
}

BEHAVIOUR(sockets, udp_batches) {
  const int server = bound(SOCK_DGRAM);
  const int client = bound(SOCK_DGRAM);
  Address addresses[3];
  char texts[3][4] = {"a", "bb", "ccc"};
  iovec parts[3];
  mmsghdr messages[3];
  for (size_t index = 0; index < 3; ++index) {
    addresses[index] = address_of(server);
    parts[index] = {texts[index], index + 1};
    messages[index] = {message_of(&parts[index], 1, &addresses[index]), 0};
  }
  CHECK(sendmmsg(client, messages, 3, 0) == 3 && messages[2].msg_len == 3);
  memset(texts, 0, sizeof(texts));
  for (iovec& part : parts) part.iov_len = 4;
  CHECK(recvmmsg(server, messages, 2, 0, nullptr) == 2 && messages[1].msg_len == 2);
  CHECK(strcmp(texts[1], "bb") == 0 && addresses[1] == address_of(client));
  CHECK(recvmmsg(server, messages, 3, MSG_WAITFORONE, nullptr) == 1 && strcmp(texts[0], "ccc") == 0);
}

BEHAVIOUR(sockets, local_stream_pair) {
  check_both_ways_at_once(local_pair(SOCK_STREAM), mebibyte);
  const auto [client, server] = local_pair(SOCK_STREAM);
  put(client, "one");
  put(client, "two");
  CHECK(close(client) == 0 && events_now(server, POLLIN) == (POLLIN | POLLHUP));
  CHECK(reads(server, "onetwo") && reads(server, ""));
  CHECK_FAILS(send(server, "x", 1, MSG_NOSIGNAL), EPIPE);
}

BEHAVIOUR(sockets, local_datagram_pair) { check_datagrams(local_pair(SOCK_DGRAM)); }

BEHAVIOUR(sockets, local_named) {
  sockaddr_un address{AF_UNIX, "name"};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  const auto local_socket = [] { return socket(AF_UNIX, SOCK_STREAM, 0); };
  const int listener = local_socket();
  struct stat status {};
  CHECK_FAILS(connect(local_socket(), generic, length), ENOENT);
  CHECK(bind(listener, generic, length) == 0 && stat("name", &status) == 0 && S_ISSOCK(status.st_mode));
  CHECK_FAILS(bind(local_socket(), generic, length), EADDRINUSE);
  CHECK_FAILS(connect(local_socket(), generic, length), ECONNREFUSED);
  const int client = local_socket();
  CHECK(listen(listener, 4) == 0 && connect(client, generic, length) == 0);
  put(client, "before accept");
  CHECK(events_now(listener, POLLIN) == POLLIN && reads(accept(listener, nullptr, nullptr), "before accept"));
  address = {};
  CHECK(getpeername(client, generic, &length) == 0 && strcmp(address.sun_path, "name") == 0);
  CHECK(close(listener) == 0);
  CHECK_FAILS(connect(local_socket(), generic, length), ECONNREFUSED);
}

BEHAVIOUR(sockets, numeric_lookup) {
  if (is_static()) return skip("the program is linked statically");
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  CHECK(DYNAMIC_ONLY(getaddrinfo)("127.0.0.1", "0", &hints, &found) == 0 && found->ai_family == AF_INET);
  const int listener = socket(found->ai_family, found->ai_socktype, found->ai_protocol);
  CHECK(bind(listener, found->ai_addr, found->ai_addrlen) == 0 && listen(listener, 1) == 0);
  connection(listener);
  DYNAMIC_ONLY(freeaddrinfo)(found);
}

}  // namespace
}  // namespace conformance
