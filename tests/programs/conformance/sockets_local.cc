// AF_UNIX's names, datagrams, and control messages.
#include <sys/ioctl.h>

#include <array>
#include <cstddef>

#include "tests/programs/conformance/sockets.h"

namespace conformance {
namespace {

Address path(const char* name) {
  sockaddr_un address{AF_UNIX, {}};
  memcpy(address.sun_path, name, strlen(name));
  return as_address(address, offsetof(sockaddr_un, sun_path) + strlen(name) + 1);
}

// Binding to it chooses an abstract name.
Address no_name() { return as_address(sa_family_t{AF_UNIX}); }

template <typename Descriptors>
void pass(int descriptor, const char* text, const Descriptors& passed) {
  CHECK(send_with(descriptor, text, SOL_SOCKET, SCM_RIGHTS, passed) == static_cast<ssize_t>(strlen(text)));
}

BEHAVIOUR(sockets, local_named_datagrams) {
  const int server = bound_at(path("server"), SOCK_DGRAM);
  const int client = bound_at(no_name(), SOCK_DGRAM);
  const int nameless = socket(AF_UNIX, SOCK_DGRAM, 0);
  CHECK(address_of(server) == path("server") && address_of(nameless) == no_name());
  CHECK(address_of(client).length == offsetof(sockaddr_un, sun_path) + 6);
  CHECK_FAILS(bind_to(socket(AF_UNIX, SOCK_DGRAM, 0), address_of(client)), EADDRINUSE);
  CHECK_FAILS(send(client, "x", 1, 0), ENOTCONN);
  CHECK(send_to(client, "?", path("server")) == 1 && sender_of(server, "?") == address_of(client));
  CHECK(send_to(server, "!", address_of(client)) == 1 && sender_of(client, "!") == path("server"));
  CHECK(send_to(nameless, "?", path("server")) == 1 && sender_of(server, "?").length == 0);
  CHECK_FAILS(connect_to(socket(AF_UNIX, SOCK_STREAM, 0), server), EPROTOTYPE);
  CHECK_FAILS(listen(server, 1), EOPNOTSUPP);

  CHECK(connect_to(client, server) == 0);
  CHECK_FAILS(send_to(nameless, "x", address_of(client)), EPERM);
  CHECK(close(server) == 0);
  CHECK_FAILS(send(client, "x", 1, 0), ECONNREFUSED);
  CHECK_FAILS(send(client, "x", 1, 0), ENOTCONN);
  CHECK_FAILS(send_to(client, "x", path("server")), ECONNREFUSED);
  CHECK_FAILS(send_to(client, "x", path("missing")), ENOENT);
}

BEHAVIOUR(sockets, local_datagram_sender_waits) {
  const int server = bound_at(path("server"), SOCK_DGRAM);
  const int client = socket(AF_UNIX, SOCK_DGRAM, 0);
  int sent = 0;
  while (send_to(client, "x", path("server"), MSG_DONTWAIT) == 1) ++sent;
  CHECK(errno == EAGAIN);
  const auto reader = soon([&] {
    for (int count = 0; count < sent; ++count) CHECK(reads(server, "x"));
    CHECK(reads(server, "last"));
  });
  CHECK(send_to(client, "last", path("server")) == 4);
}

BEHAVIOUR(sockets, local_datagram_senders_have_their_own_buffers) {
  const int server = bound_at(path("server"), SOCK_DGRAM);
  const int large = socket(AF_UNIX, SOCK_DGRAM, 0);
  const int small = socket(AF_UNIX, SOCK_DGRAM, 0);
  set_option(small, SOL_SOCKET, SO_SNDBUF, 0);
  CHECK(connect_to(large, server) == 0);
  write_pattern(large, 20'000);
  CHECK(send_to(small, "x", path("server"), MSG_DONTWAIT) == 1);
}

BEHAVIOUR(sockets, local_sequenced_packets) {
  const int listener = listening_at(no_name(), SOCK_SEQPACKET);
  const auto [client, server] = connection_by(address_of(listener), listener, SOCK_SEQPACKET);
  for (const char* text : {"one", "two"}) put(client, text);
  int waiting = 0;
  CHECK(ioctl(server, FIONREAD, &waiting) == 0 && waiting == 6 && close(client) == 0);
  CHECK(reads(server, "one") && reads(server, "two") && reads(server, ""));
  CHECK_FAILS(send(server, "x", 1, MSG_NOSIGNAL), EPIPE);
}

BEHAVIOUR(sockets, local_backlog) {
  const int listener = listening_at(path("name"), SOCK_STREAM, 1);
  const auto call = [&](int flags) { return connect_to(socket(AF_UNIX, SOCK_STREAM | flags, 0), listener); };
  CHECK(call(SOCK_NONBLOCK) == 0 && call(SOCK_NONBLOCK) == 0);
  CHECK_FAILS(call(SOCK_NONBLOCK), EAGAIN);
  const auto server = soon([&] { CHECK(accept(listener, nullptr, nullptr) >= 0); });
  CHECK(call(0) == 0);
}

BEHAVIOUR(sockets, local_close_with_unread_bytes) {
  const auto [client, server] = local_pair(SOCK_STREAM);
  put(client, "unread");
  put(server, "last words");
  char byte = 0;
  CHECK(close(server) == 0 && reads(client, "last words"));
  CHECK_FAILS(read(client, &byte, 1), ECONNRESET);
  CHECK(reads(client, ""));
}

BEHAVIOUR(sockets, passing_descriptors) {
  for (const int type : {SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET}) {
    const auto [client, server] = local_pair(type);
    const Pipe pipe;
    pass(client, "x", pipe.writer);
    CHECK(close(pipe.writer) == 0 && events_now(pipe.reader, POLLIN) == 0);
    const int peeked = Received(server, "x", MSG_PEEK).value<int>(SOL_SOCKET, SCM_RIGHTS);
    const int taken = Received(server, "x", MSG_CMSG_CLOEXEC).value<int>(SOL_SOCKET, SCM_RIGHTS);
    CHECK(fcntl(peeked, F_GETFD) == 0 && fcntl(taken, F_GETFD) == FD_CLOEXEC);
    put(taken, "through");
    CHECK(close(peeked) == 0 && close(taken) == 0 && reads(pipe.reader, "through") && reads(pipe.reader, ""));
    CHECK_FAILS(send_with(client, "x", SOL_SOCKET, SCM_RIGHTS, taken), EBADF);
    CHECK_FAILS(send_with(client, "x", SOL_SOCKET, SCM_RIGHTS, std::array<int, 254>{}), EINVAL);
    CHECK_FAILS(send_with(client, "x", SOL_SOCKET, 999, 0), EINVAL);
  }
}

BEHAVIOUR(sockets, passed_descriptors_end_a_read) {
  const auto [client, server] = local_pair(SOCK_STREAM);
  put(client, "a");
  pass(client, "b", client);
  put(client, "c");
  CHECK(Received(server, "ab", MSG_WAITALL).has_control() && !Received(server, "c").has_control());
}

BEHAVIOUR(sockets, passed_descriptors_that_are_not_taken) {
  const auto [client, server] = local_pair(SOCK_STREAM);
  const Pipe kept;
  const Pipe cut;
  const Pipe unheard;
  const Pipe unread;
  pass(client, "1", std::array{kept.writer, cut.writer});
  pass(client, "2", unheard.writer);
  pass(client, "3", unread.writer);
  for (const Pipe& pipe : {kept, cut, unheard, unread}) CHECK(close(pipe.writer) == 0);
  Received first(server, "1", 0, CMSG_LEN(sizeof(int)));
  CHECK(first.flags() == MSG_CTRUNC && first.value<int>(SOL_SOCKET, SCM_RIGHTS) >= 0);
  CHECK(reads(server, "2") && close(server) == 0 && events_now(kept.reader, POLLIN) == 0);
  for (const Pipe& pipe : {cut, unheard, unread}) CHECK(await_events(pipe.reader, POLLIN) == POLLHUP);
}

BEHAVIOUR(sockets, passed_descriptors_in_a_cycle) {
  const auto [client, server] = local_pair(SOCK_STREAM);
  const Pipe witness;
  const Connection holder = local_pair(SOCK_STREAM);
  pass(client, "x", std::array{server, witness.writer});
  pass(holder.client, "x", server);
  CHECK(close(witness.writer) == 0 && close(server) == 0 && close(client) == 0);
  // The cycle can still be received.
  CHECK(close(Received(holder.server, "x", MSG_PEEK).value<int>(SOL_SOCKET, SCM_RIGHTS)) == 0);
  CHECK(events_now(witness.reader, POLLIN) == 0 && close(holder.server) == 0);
  // Cycles are looked for when a socket is closed.
  wait_until([&] {
    return close(socket(AF_UNIX, SOCK_STREAM, 0)) == 0 && events_now(witness.reader, POLLIN) == POLLHUP;
  });
}

BEHAVIOUR(sockets, passed_descriptors_in_a_long_chain) {
  const Pipe witness;
  int head = witness.writer;
  for (int count = 0; count < 500; ++count) {
    const auto [client, server] = local_pair(SOCK_DGRAM);
    pass(client, "x", head);
    CHECK(close(head) == 0 && close(client) == 0);
    head = server;
  }
  CHECK(events_now(witness.reader, POLLIN) == 0 && close(head) == 0);
  CHECK(await_events(witness.reader, POLLIN) == POLLHUP);
}

BEHAVIOUR(sockets, local_credentials) {
  const auto [client, server] = connection(listening_at(path("name")));
  const auto is_ours = [](const ucred& ids) {
    return ids.pid == getpid() && ids.uid == getuid() && ids.gid == getgid();
  };
  for (const int end : {client, server}) {
    ucred peer{};
    socklen_t length = sizeof(peer);
    CHECK(getsockopt(end, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && is_ours(peer));
  }
  put(client, "a");
  CHECK(!Received(server, "a").has_control());
  set_option(server, SOL_SOCKET, SO_PASSCRED, 1);
  put(client, "b");
  CHECK(is_ours(Received(server, "b").value<ucred>(SOL_SOCKET, SCM_CREDENTIALS)));
  CHECK(send_with(client, "c", SOL_SOCKET, SCM_CREDENTIALS, ucred{getpid(), getuid(), getgid()}) == 1);
  CHECK(Received(server, "c", 0, 0).flags() == MSG_CTRUNC);
  CHECK_FAILS(send_with(client, "x", SOL_SOCKET, SCM_CREDENTIALS, 0), EINVAL);
}

}  // namespace
}  // namespace conformance
