#include "unikernel/net/frames.h"

#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr size_t type_offset = 12;
constexpr size_t v4_header_bytes = 20;
constexpr size_t v6_header_bytes = 40;
constexpr size_t fragment_header_bytes = 8;
constexpr u32 more_v4_fragments = 0x2000;
constexpr u32 v4_fragment_bits = 0x3fff;

enum NextHeader : u8 { hop_options = 0, fragment_header = 44, destination_options = 60 };

// From the frame's type to the high byte of the operation.
constexpr std::array<u8, 9> arp_for_ipv4{8, 6, 0, 1, 8, 0, 6, 4, 0};
enum ArpField : size_t {
  operation = 21,
  sender_mac = 22,
  sender = 28,
  target_mac = 32,
  target = 38,
  arp_end = 42
};

u16 fold(u64 sum) {
  while (sum >> 16 != 0) sum = (sum & 0xffff) + (sum >> 16);
  return sum;
}

u16 sum_of(std::span<const u8> bytes) {
  u64 sum = 0;
  size_t offset = 0;
  for (; offset + 4 <= bytes.size(); offset += 4) sum += load<u32>(&bytes[offset]);
  for (; offset < bytes.size(); ++offset) sum += u32{bytes[offset]} << offset % 2 * 8;
  return __builtin_bswap16(fold(sum));
}

// Cuts the packet to its own length, which leaves out the frame's padding.
bool delimit(Packet& packet, size_t header, size_t length, bool may_be_cut) {
  if (may_be_cut) length = std::min(length, packet.whole.size());
  if (header > length || length > packet.whole.size()) return false;
  packet.whole = packet.whole.first(length);
  packet.payload = packet.whole.subspan(header);
  return true;
}

bool parse_v4(Packet& packet, bool may_be_cut) {
  const std::span bytes = packet.whole;
  const size_t header = size_t{4} * (bytes[0] & 15);
  if (header < v4_header_bytes || !delimit(packet, header, number_at(bytes, 2, 2), may_be_cut)) return false;
  static_cast<IpHeader&>(packet) = {IpAddress::read(bytes.subspan(12, 4)),
                                    IpAddress::read(bytes.subspan(16, 4)), Protocol{bytes[9]}, bytes[8],
                                    bytes[1]};
  if (const u32 bits = number_at(bytes, 6, 2) & v4_fragment_bits)
    packet.fragment = {number_at(bytes, 4, 2), size_t{8} * (bits & ~more_v4_fragments),
                       bits < more_v4_fragments};
  return may_be_cut || checksum(bytes.first(header)) == 0;
}

bool parse_v6(Packet& packet, bool may_be_cut) {
  const std::span bytes = packet.whole;
  if (!delimit(packet, v6_header_bytes, v6_header_bytes + number_at(bytes, 4, 2), may_be_cut)) return false;
  u8 next = bytes[6];
  while (!packet.fragment &&
         (next == hop_options || next == destination_options || next == fragment_header)) {
    const std::span rest = packet.payload;
    const size_t length =
        next == fragment_header ? fragment_header_bytes : size_t{8} * (number_at(rest, 1, 1) + 1);
    if (length > rest.size()) return false;
    if (next == fragment_header)
      packet.fragment = {number_at(rest, 4, 4), number_at(rest, 2, 2) & ~7U, (rest[3] & 1) == 0};
    next = rest[0];
    packet.payload = rest.subspan(length);
  }
  static_cast<IpHeader&>(packet) = {IpAddress::read(bytes.subspan(8, 16)),
                                    IpAddress::read(bytes.subspan(24, 16)), Protocol{next}, bytes[7],
                                    static_cast<u8>(number_at(bytes, 0, 2) >> 4)};
  return !packet.source.is_v4() && !packet.destination.is_v4();
}

}  // namespace

u32 number_at(std::span<const u8> bytes, size_t offset, size_t size) {
  if (!fits_within(offset, size, bytes.size())) return 0;
  u32 number = 0;
  for (const u8 byte : bytes.subspan(offset, size)) number = number << 8 | byte;
  return number;
}

void put_number(std::span<u8> bytes, size_t offset, size_t size, u32 number) {
  for (; size > 0; number >>= 8) bytes[offset + --size] = number;
}

u16 checksum(std::span<const u8> bytes) { return ~sum_of(bytes); }

// The ffff before an IPv4 address adds nothing in this arithmetic.
u16 checksum(std::span<const u8> bytes, const IpHeader& header, size_t length) {
  u64 sum = sum_of(bytes) + static_cast<u64>(header.protocol) + length;
  for (const IpAddress& address : {header.source, header.destination})
    sum += fold(address.high) + fold(address.low);
  return ~fold(sum);
}

std::optional<Packet> parse_packet(std::span<const u8> bytes, bool may_be_cut) {
  Packet packet;
  packet.whole = bytes;
  const u32 version = number_at(bytes, 0, 1) >> 4;
  if (version == 4 ? !parse_v4(packet, may_be_cut) : version != 6 || !parse_v6(packet, may_be_cut))
    return std::nullopt;
  if (packet.source.is_loopback() || packet.destination.is_loopback()) return std::nullopt;
  return packet;
}

std::optional<Packet> packet_in(std::span<const u8> frame) {
  const u32 type_and_version = number_at(frame, type_offset, 3) >> 4;
  if (type_and_version != 0x0800'4 && type_and_version != 0x86dd'6) return std::nullopt;
  return parse_packet(frame.subspan(ethernet_header_bytes));
}

size_t header_bytes(const IpHeader& header, bool is_fragment) {
  return header.destination.is_v4() ? v4_header_bytes
                                    : v6_header_bytes + (is_fragment ? fragment_header_bytes : 0);
}

void write_header(std::span<u8> packet, const IpHeader& header, const std::optional<Fragment>& fragment) {
  const auto protocol = static_cast<u8>(header.protocol);
  const auto [identity, offset, is_last] = fragment.value_or(Fragment{0, 0, true});
  if (header.destination.is_v4()) {
    put_number(packet, 0, 4, 0x45 << 24 | header.traffic_class << 16 | packet.size());
    put_number(packet, 4, 4, identity << 16 | (is_last ? 0 : more_v4_fragments) | offset / 8);
    put_number(packet, 8, 4, u32{header.hop_limit} << 24 | protocol << 16);
    header.source.write(packet.subspan(12, 4));
    header.destination.write(packet.subspan(16, 4));
    return put_number(packet, 10, 2, checksum(packet.first(v4_header_bytes)));
  }
  put_number(packet, 0, 4, 6 << 28 | header.traffic_class << 20);
  put_number(packet, 4, 2, packet.size() - v6_header_bytes);
  packet[6] = fragment ? u8{fragment_header} : protocol;
  packet[7] = header.hop_limit;
  header.source.write(packet.subspan(8, 16));
  header.destination.write(packet.subspan(24, 16));
  if (!fragment) return;
  put_number(packet, v6_header_bytes, 4, u32{protocol} << 24 | offset | (is_last ? 0 : 1));
  put_number(packet, v6_header_bytes + 4, 4, identity);
}

bool is_plain_udp_for(std::span<const u8> frame, Endpoint destination) {
  if (frame.size() < ethernet_header_bytes + v4_header_bytes + udp_header_bytes) return false;
  const std::span packet = frame.subspan(ethernet_header_bytes);
  return number_at(packet, v4_header_bytes + 2, 2) == destination.port &&
         number_at(frame, type_offset, 3) == 0x0800'45 && Protocol{packet[9]} == Protocol::udp &&
         (number_at(packet, 6, 2) & v4_fragment_bits) == 0 && number_at(packet, 16, 4) == destination.address;
}

std::optional<UdpContents> udp_contents_of(const Packet& packet) {
  const bool is_lite = packet.protocol == Protocol::udp_lite;
  const size_t field = number_at(packet.payload, 4, 2);
  const size_t covered = is_lite && field == 0 ? packet.payload.size() : field;
  const size_t length = is_lite ? packet.payload.size() : field;
  if (covered < udp_header_bytes || covered > packet.payload.size()) return std::nullopt;
  const bool is_intact = number_at(packet.payload, 6, 2) == 0
                             ? !is_lite && packet.source.is_v4()
                             : checksum(packet.payload.first(covered), packet, length) == 0;
  if (!is_intact) return std::nullopt;
  return UdpContents{packet.payload.first(length).subspan(udp_header_bytes), covered};
}

std::optional<Arp> arp_in(std::span<const u8> frame) {
  if (frame.size() < arp_end ||
      !std::ranges::equal(frame.subspan(type_offset, arp_for_ipv4.size()), arp_for_ipv4))
    return std::nullopt;
  const Arp arp{frame[operation] == 1, load<Mac>(&frame[sender_mac]), number_at(frame, sender, 4),
                number_at(frame, target, 4)};
  if (frame[operation] != 2 && !arp.is_request) return std::nullopt;
  return is_loopback(arp.sender) || is_loopback(arp.target) ? std::nullopt : std::optional(arp);
}

std::array<u8, 42> arp_frame(const Arp& arp, const Mac& destination) {
  std::array<u8, arp_end> frame{};
  std::ranges::copy(destination, frame.begin());
  for (const size_t offset : {sizeof(Mac), size_t{sender_mac}})
    std::ranges::copy(arp.sender_mac, &frame[offset]);
  std::ranges::copy(arp_for_ipv4, &frame[type_offset]);
  frame[operation] = arp.is_request ? 1 : 2;
  put_number(frame, sender, 4, arp.sender);
  if (!arp.is_request) std::ranges::copy(destination, &frame[target_mac]);
  put_number(frame, target, 4, arp.target);
  return frame;
}

}  // namespace farseal::kernel
