#include "unikernel/net/inbound.h"

#include "unikernel/net/connection.h"
#include "unikernel/net/discovery.h"
#include "unikernel/net/icmp.h"
#include "unikernel/net/reassembly.h"
#include "unikernel/net/udp_port.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

constinit Late<Reassembly> reassembly;

bool is_for_us(const Packet& packet) {
  const IpAddress& source = packet.source;
  if (!source.is_any() && (!source.is_unicast() || is_broadcast(source) || is_own(source))) return false;
  return is_own(packet.destination) ||
         (packet.protocol != Protocol::tcp &&
          (is_broadcast(packet.destination) || is_discovery_group(packet.destination)));
}

void dispatch(const Packet& packet, u64 now) {
  switch (packet.protocol) {
    case Protocol::tcp:
      return Connection::receive(packet, now);
    case Protocol::udp:
    case Protocol::udp_lite:
      return UdpPort::receive(packet, now);
    case Protocol::icmp:
    case Protocol::icmp_v6:
      return receive_icmp(packet, now);
  }
}

}  // namespace

void start_inbound() { reassembly.construct(); }

void receive_packet(const Packet& packet, u64 now_ns) {
  if (!is_for_us(packet)) return;
  if (!packet.fragment) return dispatch(packet, now_ns);
  const std::optional<Packet> whole = reassembly->add(packet, now_ns);
  // An options header among the fragments' bytes can reveal another protocol.
  if (whole && is_for_us(*whole)) dispatch(*whole, now_ns);
}

}  // namespace farseal::kernel
