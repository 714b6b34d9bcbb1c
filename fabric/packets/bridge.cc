#include "fabric/packets/bridge.h"

#include <algorithm>

#include "base/posix/error.h"

namespace farseal::udp {
namespace {

// Checking an empty socket costs a system call, so checks are spaced out. Otherwise they would delay every
// page transfer.
constexpr u64 look_interval_ns = 2'000;

constexpr u64 awake_ns = 2'000'000;
constexpr u64 awake_for_reply_ns = 50'000'000;
constexpr u64 forget_awaited_ns = 1'000'000'000;
constexpr u64 longest_rest_ns = 500'000'000;

bool is_ipv6(int socket) {
  Address address{};
  socklen_t length = sizeof(address);
  posix::checked(getsockname(socket, &address.any, &length), "read the socket's address");
  return address.any.sa_family == AF_INET6;
}

}  // namespace

Bridge::Bridge(int socket) : socket_(socket), ipv6_(is_ipv6(socket)) {
  const int on = 1;
  posix::checked(setsockopt(socket, ipv6_ ? IPPROTO_IPV6 : IPPROTO_IP, ipv6_ ? IPV6_RECVPKTINFO : IP_PKTINFO,
                            &on, sizeof(on)),
                 "ask for the destination of each datagram");
}

void Bridge::poll(fabric::PacketPort& port) {
  const u64 now_ns = port.now_ns();
  if (forward_replies(port)) last_busy_ns_ = now_ns;
  if (now_ns < next_look_ns_) return;
  if (forward_requests(port)) {
    last_busy_ns_ = now_ns;
  } else {
    next_look_ns_ = port.now_ns() + look_interval_ns;
  }
}

// A reply does not wake the sleeping RNIC, so each sleep is limited to a small fraction of the time spent
// idle. That bounds the extra delay of a late reply.
std::optional<Bridge::Rest> Bridge::rest(u64 now_ns) {
  const u64 idle_ns = now_ns - last_busy_ns_;
  if (idle_ns > forget_awaited_ns) awaited_ = 0;
  if (idle_ns < (awaited_ > 0 ? awake_for_reply_ns : awake_ns)) return std::nullopt;
  return Rest{socket_, std::clamp(idle_ns / 16, awake_ns, longest_rest_ns)};
}

bool Bridge::forward_requests(fabric::PacketPort& port) {
  const int count = requests_.receive(socket_);
  for (int index = 0; index < count; ++index) {
    ++counters_.received;
    if (requests_.truncated(index)) {
      ++counters_.oversized;
    } else if (port.send(requests_.received(index), peers_.tag_of(sender_of(index)))) {
      ++awaited_;
    } else {
      ++counters_.queue_full;
    }
  }
  return count > 0;
}

bool Bridge::forward_replies(fabric::PacketPort& port) {
  size_t count = 0;
  size_t taken = 0;
  for (; taken < batch_size; ++taken) {
    const auto reply = port.receive(replies_.buffer(count));
    if (!reply) break;
    if (const Peer* peer = peers_.find(reply->tag)) {
      address_reply(count++, reply->bytes, *peer);
    } else {
      ++counters_.replies_dropped;
    }
  }
  awaited_ -= std::min<u64>(awaited_, taken);

  // One unreachable client must not hold up the others' replies.
  for (size_t next = 0; next < count;) {
    const int sent = replies_.send(socket_, next, count);
    (sent > 0 ? counters_.replies : counters_.replies_dropped) += std::max(sent, 1);
    next += std::max(sent, 1);
  }
  return taken > 0;
}

Peer Bridge::sender_of(size_t index) {
  const msghdr& message = requests_.message(index);
  Peer peer{};
  std::memcpy(&peer.address, message.msg_name, std::min<size_t>(message.msg_namelen, sizeof(peer.address)));
  if (const auto v6 = find_control<in6_pktinfo>(message, IPPROTO_IPV6, IPV6_PKTINFO)) {
    peer.local.v6 = v6->ipi6_addr;
  } else if (const auto v4 = find_control<in_pktinfo>(message, IPPROTO_IP, IP_PKTINFO)) {
    peer.local.v4 = v4->ipi_spec_dst;
  }
  return peer;
}

void Bridge::address_reply(size_t index, size_t bytes, const Peer& peer) {
  msghdr& message = replies_.prepare(index, bytes);
  replies_.address(index) = peer.address;
  message.msg_namelen = ipv6_ ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  if (ipv6_) {
    set_control(message, IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{peer.local.v6, 0});
  } else {
    set_control(message, IPPROTO_IP, IP_PKTINFO, in_pktinfo{0, peer.local.v4, {}});
  }
}

}  // namespace farseal::udp
