#include "unikernel/net/icmp.h"

#include <cerrno>

#include "unikernel/net/connection.h"
#include "unikernel/net/discovery.h"
#include "unikernel/net/neighbours.h"
#include "unikernel/net/udp_port.h"

namespace farseal::kernel {
namespace {

constexpr size_t icmp_header_bytes = 8;

// What differs between the versions.
struct Dialect {
  Protocol protocol;
  u8 echo_request;
  u8 echo_reply;
  u8 unreachable;
  u8 port_unreachable;  // a code
};
constexpr Dialect v4{Protocol::icmp, 8, 0, 3, 3};
constexpr Dialect v6{Protocol::icmp_v6, 128, 129, 1, 4};

const Dialect& dialect_of(const IpHeader& header) { return header.destination.is_v4() ? v4 : v6; }

u16 icmp_checksum(const IpHeader& header, std::span<const u8> message) {
  return header.destination.is_v4() ? checksum(message) : checksum(message, header, message.size());
}

void echo(const Packet& packet) {
  if (is_broadcast(packet.destination)) return;
  const Buffer reply(packet.payload.size());
  if (reply.failed()) return;
  copy_bytes(packet.payload, reply.data());
  reply.data()[0] = dialect_of(packet).echo_reply;
  const IpAddress source = is_own(packet.destination) ? packet.destination : source_for(packet.source);
  send_icmp({source, packet.source, packet.protocol}, reply.bytes());
}

void hear_unreachable(const Packet& packet) {
  constexpr u8 v4_needs_fragments = 4;
  const u8 code = packet.payload[1];
  const std::optional<Packet> ours = parse_packet(packet.payload.subspan(icmp_header_bytes), true);
  if (!ours || ours->source != packet.destination || (ours->fragment && ours->fragment->offset != 0)) return;
  if (packet.source.is_v4() && code == v4_needs_fragments) return;
  const int error = code == dialect_of(packet).port_unreachable ? ECONNREFUSED
                    : code == 0                                 ? ENETUNREACH
                                                                : EHOSTUNREACH;
  if (ours->protocol == Protocol::tcp) return Connection::hear_unreachable(*ours, error);
  UdpPort::hear_unreachable(ours->protocol, ours->from(), ours->to(), error);
}

}  // namespace

void receive_icmp(const Packet& packet, u64 now_ns) {
  const Dialect& dialect = dialect_of(packet);
  if (packet.protocol != dialect.protocol || packet.payload.size() < icmp_header_bytes ||
      icmp_checksum(packet, packet.payload) != 0)
    return;
  if (packet.payload[0] == dialect.echo_request) return echo(packet);
  if (packet.payload[0] == dialect.unreachable) return hear_unreachable(packet);
  if (packet.protocol == Protocol::icmp_v6) receive_discovery(packet, now_ns);
}

void refuse_datagram(const Packet& packet, u64 now_ns) {
  // A flood gets a thousand refusals a second, and a burst of 50.
  constexpr u64 burst_ns = 50 * ns_per_millisecond;
  static u64 paid_until_ns;
  if (paid_until_ns > now_ns + burst_ns) return;
  paid_until_ns = std::max(paid_until_ns, now_ns) + ns_per_millisecond;

  const Dialect& dialect = dialect_of(packet);
  std::array<u8, 512> message{dialect.unreachable, dialect.port_unreachable};
  const std::span quoted =
      packet.whole.first(std::min(packet.whole.size(), message.size() - icmp_header_bytes));
  send_icmp({packet.destination, packet.source, dialect.protocol},
            {message.data(), copy_bytes(quoted, &message[icmp_header_bytes])});
}

void send_icmp(const IpHeader& header, std::span<u8> message) {
  put_number(message, 2, 2, 0);
  put_number(message, 2, 2, icmp_checksum(header, message));
  send_packet(header, message);
}

}  // namespace farseal::kernel
