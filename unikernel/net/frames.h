// Reads and builds Ethernet frames and IP packets. What is read may hold anything.
#pragma once

#include "unikernel/net/addresses.h"
#include "unikernel/net/nic.h"

namespace farseal::kernel {

inline constexpr size_t ethernet_header_bytes = 14;
inline constexpr size_t largest_packet = largest_frame - ethernet_header_bytes;
inline constexpr size_t udp_header_bytes = 8;
inline constexpr u8 usual_hop_limit = 64;

using Frame = std::array<u8, largest_frame>;

enum class Protocol : u8 { icmp = 1, tcp = 6, udp = 17, icmp_v6 = 58, udp_lite = 136 };

// High byte first. A number that is not all there reads as 0.
u32 number_at(std::span<const u8> bytes, size_t offset, size_t size);
void put_number(std::span<u8> bytes, size_t offset, size_t size, u32 number);

struct IpHeader {
  IpAddress source;
  IpAddress destination;
  Protocol protocol = Protocol::udp;
  u8 hop_limit = usual_hop_limit;
  u8 traffic_class = 0;
};

// The Internet checksum. It is 0 over bytes that hold their own correct one.
u16 checksum(std::span<const u8> bytes);
// The same with the pseudo-header of a payload of `length` bytes.
u16 checksum(std::span<const u8> bytes, const IpHeader& header, size_t length);

struct Fragment {
  u32 identity;
  size_t offset;
  bool is_last;
};

struct Packet : IpHeader {
  // Of TCP or UDP.
  IpEndpoint from() const { return {source, static_cast<u16>(number_at(payload, 0, 2))}; }
  IpEndpoint to() const { return {destination, static_cast<u16>(number_at(payload, 2, 2))}; }

  std::span<const u8> whole;
  std::span<const u8> payload;
  std::optional<Fragment> fragment;
};

// Empty if it is damaged, or has an address that must never be on a wire: the loopback's, or an IPv4 address
// in IPv6's form. `may_be_cut` is for the packet that an ICMP error quotes.
std::optional<Packet> parse_packet(std::span<const u8> bytes, bool may_be_cut = false);
std::optional<Packet> packet_in(std::span<const u8> frame);

size_t header_bytes(const IpHeader& header, bool is_fragment);
// Fills the first header_bytes() of a packet, which is all of `packet`.
void write_header(std::span<u8> packet, const IpHeader& header, const std::optional<Fragment>& fragment);

// Whether the frame has an unfragmented UDP packet for there, with no IP options.
bool is_plain_udp_for(std::span<const u8> frame, Endpoint destination);

struct UdpContents {
  std::span<const u8> bytes;
  size_t covered_bytes;  // by the checksum, with the header
};
// Of UDP or UDP-Lite. Empty if it is damaged.
std::optional<UdpContents> udp_contents_of(const Packet& packet);

struct Arp {
  bool is_request;
  Mac sender_mac;
  u32 sender;
  u32 target;
};
std::optional<Arp> arp_in(std::span<const u8> frame);
std::array<u8, 42> arp_frame(const Arp& arp, const Mac& destination);

}  // namespace farseal::kernel
