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

Peer sender_of(const msghdr& message) {
  Peer peer{};
  std::memcpy(&peer.address, message.msg_name, std::min<size_t>(message.msg_namelen, sizeof(peer.address)));
  if (const auto v6 = find_control<in6_pktinfo>(message, IPPROTO_IPV6, IPV6_PKTINFO)) {
    peer.local.v6 = v6->ipi6_addr;
  } else if (const auto v4 = find_control<in_pktinfo>(message, IPPROTO_IP, IP_PKTINFO)) {
    peer.local.v4 = v4->ipi_spec_dst;
  }
  return peer;
}

}  // namespace

Bridge::Bridge(int socket) : socket_(socket), ipv6_(is_ipv6(socket)), replies_(socket, batch_size) {
  allow_coalescing(socket, true);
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
  const int messages = requests_.receive(socket_);
  for (int message = 0; message < messages; ++message) {
    const u64 tag = peers_.tag_of(sender_of(requests_.message(message)));
    const Datagrams requests = requests_.datagrams(message);
    const size_t count = requests.count();
    counters_.received += count;
    for (size_t index = 0; index < count; ++index) {
      if (requests[index].size() > fabric::max_packet_bytes) {
        ++counters_.oversized;
      } else if (port.send(requests[index], tag)) {
        ++awaited_;
      } else {
        ++counters_.queue_full;
      }
    }
  }
  return messages > 0;
}

// It sends the replies that are ready, and never waits for more to join them.
bool Bridge::forward_replies(fabric::PacketPort& port) {
  size_t taken = 0;
  for (; taken < SendBatch::most_segments && replies_.has_room(); ++taken) {
    const auto reply = port.receive(reply_);
    if (!reply) break;
    const Peer* peer = peers_.find(reply->tag);
    if (peer == nullptr) {
      ++counters_.replies_dropped;
    } else if (msghdr* message = replies_.add({reply_.data(), reply->bytes}, reply->tag)) {
      address_reply(*message, *peer);
    }
  }
  awaited_ -= std::min<u64>(awaited_, taken);
  send_replies();
  return taken > 0;
}

// One unreachable client must not hold up the others' replies.
void Bridge::send_replies() {
  while (!replies_.empty()) {
    const SendBatch::Attempt attempt = replies_.send();
    for (const Datagrams& sent : attempt.sent) counters_.replies += sent.count();
    if (attempt.error != 0) counters_.replies_dropped += replies_.drop_next();
  }
}

void Bridge::address_reply(msghdr& message, const Peer& peer) const {
  *static_cast<Address*>(message.msg_name) = peer.address;
  message.msg_namelen = ipv6_ ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  if (ipv6_) {
    set_control(message, IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{peer.local.v6, 0});
  } else {
    set_control(message, IPPROTO_IP, IP_PKTINFO, in_pktinfo{0, peer.local.v4, {}});
  }
}

}  // namespace farseal::udp
