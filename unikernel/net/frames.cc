#include "unikernel/net/frames.h"

#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

// Offsets in a frame.
enum Field : size_t {
  type = 12,
  ip_start = 14,
  ip_fragment = 20,
  ip_protocol = 23,
  ip_source = 26,
  ip_destination = 30,
  arp_sender = 22,
  arp_target = 32,
};

constexpr u16 ipv4 = 0x0800;
constexpr u16 arp = 0x0806;

// High byte first; 0 beyond the frame's end.
u32 number_at(std::span<const u8> frame, size_t offset, size_t bytes) {
  if (!fits_within(offset, bytes, frame.size())) return 0;
  u32 number = 0;
  for (const u8 byte : frame.subspan(offset, bytes)) number = number << 8 | byte;
  return number;
}

}  // namespace

bool is_addressed_to(std::span<const u8> frame, const Mac& mac) {
  return frame.size() >= mac.size() && std::ranges::equal(frame.first(mac.size()), mac);
}

bool mentions_loopback(std::span<const u8> frame) {
  const bool is_arp = number_at(frame, type, 2) == arp;
  return is_loopback(number_at(frame, is_arp ? arp_sender + sizeof(Mac) : ip_source, 4)) ||
         is_loopback(number_at(frame, is_arp ? arp_target + sizeof(Mac) : ip_destination, 4));
}

std::optional<TcpCall> tcp_call_in(std::span<const u8> frame) {
  constexpr u32 tcp = 6;
  constexpr u32 syn = 0x02;
  constexpr u32 syn_reset_and_ack = 0x16;
  if (number_at(frame, type, 2) != ipv4 || number_at(frame, ip_protocol, 1) != tcp) return std::nullopt;
  const size_t segment = ip_start + 4 * (number_at(frame, ip_start, 1) & 15);
  const bool is_fragment = (number_at(frame, ip_fragment, 2) & 0x3fff) != 0;
  if (is_fragment || (number_at(frame, segment + 13, 1) & syn_reset_and_ack) != syn) return std::nullopt;
  return TcpCall{{number_at(frame, ip_source, 4), static_cast<u16>(number_at(frame, segment, 2))},
                 {number_at(frame, ip_destination, 4), static_cast<u16>(number_at(frame, segment + 2, 2))}};
}

bool is_plain_udp_for(std::span<const u8> frame, Endpoint destination) {
  return frame.size() >= 42 && number_at(frame, 36, 2) == destination.port &&
         number_at(frame, type, 3) == (ipv4 << 8 | 0x45) && frame[ip_protocol] == 17 &&
         (number_at(frame, ip_fragment, 2) & 0x3fff) == 0 &&
         number_at(frame, ip_destination, 4) == destination.address;
}

std::optional<ArpSender> arp_sender_in(std::span<const u8> frame) {
  if (number_at(frame, type, 2) != arp || frame.size() < 42) return std::nullopt;
  return ArpSender{number_at(frame, arp_sender + sizeof(Mac), 4), load<Mac>(&frame[arp_sender])};
}

std::array<u8, 42> arp_reply(const Mac& mac, u32 address) {
  constexpr std::array<u8, 10> reply_for_ipv4_on_ethernet{8, 6, 0, 1, 8, 0, 6, 4, 0, 2};
  std::array<u8, 42> frame{};
  u32 swapped = __builtin_bswap32(address);
  std::ranges::copy(reply_for_ipv4_on_ethernet, &frame[type]);
  for (const size_t offset : {size_t{0}, sizeof(Mac)}) std::ranges::copy(mac, &frame[offset]);
  for (const size_t offset : {arp_sender, arp_target})
    std::ranges::copy(bytes_of(swapped), std::ranges::copy(mac, &frame[offset]).out);
  return frame;
}

std::array<u8, 42> arp_request(const Mac& mac, u32 address, u32 wanted) {
  std::array<u8, 42> frame = arp_reply(mac, address);
  u32 swapped = __builtin_bswap32(wanted);
  std::fill_n(frame.begin(), sizeof(Mac), 0xff);
  frame[arp_sender - 1] = 1;
  std::ranges::copy(bytes_of(swapped), std::fill_n(&frame[arp_target], sizeof(Mac), 0));
  return frame;
}

}  // namespace farseal::kernel
