// ICMP for both versions of IP: echoes, and errors in both directions. All of this needs the network's lock.
#pragma once

#include "unikernel/net/frames.h"

namespace farseal::kernel {

void receive_icmp(const Packet& packet, u64 now_ns);
// Tells the packet's sender that nobody has its UDP port.
void refuse_datagram(const Packet& packet, u64 now_ns);
// Fills in the message's checksum.
void send_icmp(const IpHeader& header, std::span<u8> message);

}  // namespace farseal::kernel
