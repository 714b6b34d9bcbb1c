// The machine's own addresses, and the way to others. All of this needs the network's lock.
#pragma once

#include "unikernel/machine/clock.h"
#include "unikernel/net/addresses.h"

namespace farseal::kernel {

// The interfaces' numbers, as the program sees them.
inline constexpr u32 loopback_interface = 1;
inline constexpr u32 nic_interface = 2;

struct OwnAddress {
  IpAddress address;
  u32 prefix = 0;  // of the addresses that need no gateway
  u64 expires_ns = never;

  u32 interface() const { return address.is_loopback() ? loopback_interface : nic_interface; }
  // The first and last addresses with its prefix.
  IpAddress network() const;
  IpAddress broadcast() const;
};

// The NIC's IPv4 settings.
const Addressing& own_address();
void set_own_address(const Addressing& addressing);

std::span<const OwnAddress> own_addresses();
// Adds an address to the NIC, if there is room, or changes when it expires.
void keep_own_address(const OwnAddress& own);
// Any, if there is none.
IpAddress v6_gateway();
void keep_v6_gateway(const IpAddress& router, u64 expires_ns);
// Drops what has expired, with its connections. Returns when to call again.
u64 expire_addresses(u64 now_ns);

bool is_own(const IpAddress& address);
bool is_broadcast(const IpAddress& address);
// The neighbour to hand a packet to. Empty if there is no route, and for the loopback's addresses.
std::optional<IpAddress> next_hop(const IpAddress& destination);
bool has_route_to(const IpAddress& destination);
// Any, if the NIC has no suitable address.
IpAddress source_for(const IpAddress& destination);

bool is_own(u32 address);
bool has_route_to(u32 destination);

}  // namespace farseal::kernel
