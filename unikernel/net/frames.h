// The few things that the kernel reads in an Ethernet frame before smoltcp does. A frame may hold anything.
#pragma once

#include "unikernel/net/addresses.h"
#include "unikernel/net/nic.h"

namespace farseal::kernel {

bool is_addressed_to(std::span<const u8> frame, const Mac& mac);
// As its source or destination. Such a frame must never come from the wire, or go to it.
bool mentions_loopback(std::span<const u8> frame);

// A TCP segment that opens a connection.
struct TcpCall {
  Endpoint from;
  Endpoint to;
};
std::optional<TcpCall> tcp_call_in(std::span<const u8> frame);

// Whether it has a whole UDP packet for there, with no IP options.
bool is_plain_udp_for(std::span<const u8> frame, Endpoint destination);

struct ArpSender {
  u32 address;
  Mac mac;
};
std::optional<ArpSender> arp_sender_in(std::span<const u8> frame);

// From a machine to itself.
std::array<u8, 42> arp_reply(const Mac& mac, u32 address);
std::array<u8, 42> arp_request(const Mac& mac, u32 address, u32 wanted);

}  // namespace farseal::kernel
