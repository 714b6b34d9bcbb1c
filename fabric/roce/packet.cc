#include "fabric/roce/packet.h"

#include "fabric/roce/icrc.h"

namespace farseal::roce {
namespace {

constexpr u32 ipv4 = 0x0800;
constexpr u8 version_4_with_no_options = 0x45;
constexpr u32 do_not_fragment = 0x4000;
constexpr u8 udp = 17;
constexpr u8 time_to_live = 64;
constexpr u32 default_partition = 0x7fff;
constexpr u32 full_member = 0x8000;
constexpr u8 migrated = 0x40;  // the state of a connection that has no alternate path
constexpr u8 ack_request = 0x80;
constexpr size_t ethernet_bytes = 14;
constexpr size_t ip_bytes = 20;

struct [[gnu::may_alias]] Headers {
  Mac to_mac, from_mac;
  Big<2> type;

  u8 version, service;
  Big<2> ip_length, identity, fragment;
  u8 hops, protocol;
  Big<2> ip_checksum;
  Big<4> from, to;

  Big<2> from_port, to_port, udp_length, udp_checksum;

  Opcode opcode;
  u8 flags;  // solicited (1 bit), migrated (1), bytes of padding (2), version (4)
  Big<2> partition;
  u8 congestion;
  Big<3> queue_pair;
  u8 ack;
  Big<3> sequence;
};
static_assert(sizeof(Headers) + sizeof(RemoteAccess) + sizeof(u32) == frame_overhead);

u32 ip_checksum(u32 length, u32 from, u32 to) {
  u64 sum = u64{from} + to + length + (version_4_with_no_options << 8) + do_not_fragment +
            (time_to_live << 8 | udp);
  while (sum >> 16 != 0) sum = (sum & 0xffff) + (sum >> 16);
  return ~sum & 0xffff;
}

}  // namespace

// The ICRC covers all that we use of the IP and UDP headers, so their own checksums add nothing.
std::optional<Packet> parse(std::span<const u8> frame) {
  if (frame.size() < sizeof(Headers)) return std::nullopt;
  const auto& headers = *reinterpret_cast<const Headers*>(frame.data());
  const size_t end = ethernet_bytes + headers.ip_length;  // a short frame is padded beyond it
  const size_t trailer = (headers.flags >> 4 & 3) + sizeof(u32);
  if (headers.type != ipv4 || headers.version != version_4_with_no_options || headers.protocol != udp ||
      (headers.fragment & ~do_not_fragment) != 0 || headers.to_port != udp_port || end > frame.size() ||
      end < sizeof(Headers) + trailer || headers.udp_length + ip_bytes != headers.ip_length ||
      (headers.flags & 15) != 0 || (headers.partition & ~full_member) != default_partition) {
    return std::nullopt;
  }
  u32 stated = 0;
  __builtin_memcpy(&stated, &frame[end - sizeof(stated)], sizeof(stated));
  if (stated != icrc(frame.first(end - sizeof(stated)).subspan(ethernet_bytes))) return std::nullopt;
  return Packet{{headers.from_mac, headers.from},
                headers.to,
                {headers.opcode, headers.queue_pair, headers.sequence, (headers.ack & ack_request) != 0},
                frame.first(end - trailer).subspan(sizeof(Headers))};
}

std::span<const u8> build(u8* room, const Station& from, const Station& to, u32 flow,
                          const Envelope& envelope, std::span<const u8> header, std::span<const u8> payload) {
  constexpr u32 first_flow_port = 0xc000;
  const size_t padding = -payload.size() % 4;
  u8* end = copy_bytes(payload, copy_bytes(header, room + sizeof(Headers)));
  __builtin_memset(end, 0, sizeof(u32));
  end += padding;

  const u32 length = end + sizeof(u32) - (room + ethernet_bytes);
  *reinterpret_cast<Headers*>(room) = {.to_mac = to.mac,
                                       .from_mac = from.mac,
                                       .type = ipv4,
                                       .version = version_4_with_no_options,
                                       .service = 0,
                                       .ip_length = length,
                                       .identity = 0,
                                       .fragment = do_not_fragment,
                                       .hops = time_to_live,
                                       .protocol = udp,
                                       .ip_checksum = ip_checksum(length, from.address, to.address),
                                       .from = from.address,
                                       .to = to.address,
                                       .from_port = first_flow_port | flow,
                                       .to_port = udp_port,
                                       .udp_length = length - ip_bytes,
                                       .udp_checksum = 0,
                                       .opcode = envelope.opcode,
                                       .flags = static_cast<u8>(migrated | padding << 4),
                                       .partition = default_partition | full_member,
                                       .congestion = 0,
                                       .queue_pair = envelope.queue_pair,
                                       .ack = envelope.wants_ack ? ack_request : u8{0},
                                       .sequence = envelope.sequence};
  const u32 crc = icrc({room + ethernet_bytes, end});
  __builtin_memcpy(end, &crc, sizeof(crc));
  return {room, end + sizeof(crc)};
}

}  // namespace farseal::roce
