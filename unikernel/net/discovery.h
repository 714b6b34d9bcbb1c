// IPv6's neighbour discovery, and addresses from routers' advertisements (RFC 4861 and 4862). All of this
// needs the network's lock.
#pragma once

#include "unikernel/net/frames.h"

namespace farseal::kernel {

// Gives the NIC its link-local address. Unless it follows routers, it gets no other.
void start_discovery(bool follows_routers);
// Asks for a router, and drops what routers have not renewed. Returns when to call again.
u64 keep_discovering(u64 now_ns);

// Whether discovery's messages for us may come to that multicast address.
bool is_discovery_group(const IpAddress& address);
// Takes any ICMPv6 message with a correct checksum.
void receive_discovery(const Packet& packet, u64 now_ns);
void solicit_neighbour(const IpAddress& neighbour);

}  // namespace farseal::kernel
