// The network: one NIC or none, a loopback, and smoltcp. It has a lock of its own, because the pager may use
// it from a fault.
#pragma once

#include "unikernel/machine/spinning.h"
#include "unikernel/net/addresses.h"

namespace farseal::kernel {

extern CoreLock network_lock;
using NetworkLocked = Holding<network_lock>;

// An address of 0 asks for DHCP, whose answers fill in whatever else is 0. Returns once there is an address.
void start_network(const Addressing& wanted);
bool has_nic();

const Addressing& own_address();
bool is_own(u32 address);
bool has_route_to(u32 address);
u32 source_for(u32 destination);

// smoltcp asks for one neighbour a second, and a socket whose neighbour is dead may take every turn. So a
// socket that makes no progress asks for itself, this often. It needs the lock.
inline constexpr u64 neighbour_patience_ns = 1'000'000'000;
void ask_the_way_to(u32 destination);

// Moves frames in and out. It needs the lock.
void pump_network();
// The same if there is anything to do, and nobody else is doing it. It is cheap otherwise.
void poll_network();
// For one socket that has transmitted outside a pumping, and needs the next by then. It needs the lock.
void finish_transmitting(u64 pump_by_ns);
u64 next_network_ns();

// Linux would deliver what the program has written even after its exit. This waits while that makes progress.
void drain_network();

// Counts the frames that the NIC has sent and received.
u64 nic_frames();
// Counts the pumpings.
u64 network_activity();
// Whether there have been any since the program's sockets were told.
bool network_has_news();
bool take_network_news();

// For a core that will not poll for a while. False if there is work already.
bool arm_network_interrupt();
void note_network_interrupt();

}  // namespace farseal::kernel
