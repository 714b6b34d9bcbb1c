// What is left of a socket's bytes and errors after a call that failed, or did only a part of its work.
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/programs/conformance/sockets.h"

namespace conformance {
namespace {

// The first is an address that a program might have mapped, and the second is the kernel's.
void* const unmapped = reinterpret_cast<void*>(page);
constexpr uintptr_t kernels_address = 0xffff'8000'0000'0000;

Connection udp_pair() {
  const Connection ends{bound(SOCK_DGRAM), bound(SOCK_DGRAM)};
  CHECK(connect_to(ends.client, ends.server) == 0);
  return ends;
}

long receive_at(int descriptor, const void* buffer) {
  return syscall(SYS_recvfrom, descriptor, buffer, 8, 0, nullptr, nullptr);
}

// The first message goes to a good buffer.
int receive_two(int descriptor, void* second_buffer) {
  char first_buffer[8];
  iovec parts[] = {{first_buffer, 8}, {second_buffer, 8}};
  mmsghdr messages[] = {{message_of(&parts[0], 1), 0}, {message_of(&parts[1], 1), 0}};
  return recvmmsg(descriptor, messages, 2, 0, nullptr);
}

BEHAVIOUR(sockets, bad_buffer_leaves_a_stream_whole) {
  for (const auto& [client, server] : {connection(), local_pair(SOCK_STREAM)}) {
    put(client, "kept");
    CHECK_FAILS(receive_at(server, unmapped), EFAULT);
    CHECK_FAILS(syscall(SYS_write, client, unmapped, 8), EFAULT);
    CHECK(reads(server, "kept") && close(client) == 0 && reads(server, ""));
  }
}

BEHAVIOUR(sockets, bad_buffer_costs_at_most_one_datagram) {
  for (const auto& [client, server] : {udp_pair(), local_pair(SOCK_DGRAM), local_pair(SOCK_SEQPACKET)}) {
    for (const char* text : {"lost", "kept"}) put(client, text);
    CHECK_FAILS(receive_at(server, unmapped), EFAULT);
    iovec part{reinterpret_cast<void*>(kernels_address), 8};
    msghdr message = message_of(&part, 1);
    CHECK_FAILS(receive_at(server, part.iov_base), EFAULT);
    CHECK_FAILS(recvmsg(server, &message, 0), EFAULT);
    CHECK_FAILS(readv(server, &part, 1), EFAULT);
    CHECK_FAILS(syscall(SYS_recvfrom, server, unmapped, 8, MSG_PEEK, nullptr, nullptr), EFAULT);
    CHECK(reads(server, "kept"));
  }
}

BEHAVIOUR(sockets, bad_length_leaves_the_error) {
  const auto [client, server] = local_pair(SOCK_STREAM);
  put(client, "unread");
  CHECK(close(server) == 0);
  int error = 0;
  socklen_t negative = ~0U;
  CHECK_FAILS(getsockopt(client, SOL_SOCKET, SO_ERROR, &error, static_cast<socklen_t*>(unmapped)), EFAULT);
  CHECK_FAILS(getsockopt(client, SOL_SOCKET, SO_ERROR, &error, &negative), EINVAL);
  CHECK(option(client, SOL_SOCKET, SO_ERROR) == ECONNRESET);
}

BEHAVIOUR(sockets, batch_leaves_its_fault_for_the_next_call) {
  for (const auto& [client, server] : {udp_pair(), local_pair(SOCK_DGRAM)}) {
    for (const char* text : {"taken", "lost", "kept"}) put(client, text);
    CHECK(receive_two(server, unmapped) == 1 && events_now(server, 0) == POLLERR);
    char buffer[8];
    CHECK_FAILS(receive_at(server, buffer), EFAULT);
    CHECK(reads(server, "kept"));
  }
  const int netlink = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  const nlmsghdr request{sizeof(request), NLMSG_NOOP, NLM_F_REQUEST | NLM_F_ACK, 0, 0};
  for (int count = 0; count < 2; ++count) CHECK(write(netlink, &request, sizeof(request)) == sizeof(request));
  CHECK(receive_two(netlink, unmapped) == 1 && option(netlink, SOL_SOCKET, SO_ERROR) == EFAULT);
}

BEHAVIOUR(sockets, batch_leaves_a_reset_for_the_next_call) {
  for (const Connection& ends : {connection(), local_pair(SOCK_STREAM)}) {
    put(ends.server, "unread");
    await_events(ends.client, POLLIN);
    const auto peer = soon([&] {
      put(ends.client, "last");
      wait_until([&] { return events_now(ends.server, POLLIN) == 0; });
      CHECK(close(ends.client) == 0);
    });
    char buffer[8];
    CHECK(receive_two(ends.server, buffer) == 1);
    CHECK_FAILS(receive_at(ends.server, buffer), ECONNRESET);
  }
}

BEHAVIOUR(sockets, batch_ends_with_a_message_that_is_sent_in_part) {
  const auto [client, server] = local_pair(SOCK_STREAM);
  set_option(client, SOL_SOCKET, SO_SNDBUF, 4096);
  static char bytes[mebibyte];
  iovec part{bytes, sizeof(bytes)};
  mmsghdr messages[] = {{message_of(&part, 1), 0}, {message_of(nullptr, 0), 0}};
  CHECK(sendmmsg(client, messages, 2, MSG_DONTWAIT) == 1 && messages[0].msg_len < sizeof(bytes));
}

BEHAVIOUR(sockets, batch_tells_the_time_that_is_left) {
  const auto [client, server] = local_pair(SOCK_DGRAM);
  put(client, "x");
  mmsghdr message{};
  timespec time = as_timespec(hour);
  CHECK(recvmmsg(server, &message, 1, 0, &time) == 1 && nanoseconds(time) < hour && nanoseconds(time) > 0);
}

}  // namespace
}  // namespace conformance
