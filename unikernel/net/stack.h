// The network: one NIC or none. It has a lock of its own, because the pager may use it from a fault. What the
// machine sends to itself never becomes a frame.
#pragma once

#include "unikernel/machine/spinning.h"
#include "unikernel/net/mac.h"
#include "unikernel/net/observer.h"
#include "unikernel/net/routes.h"

namespace farseal::kernel {

extern CoreLock network_lock;
using NetworkLocked = Holding<network_lock>;

// An address of 0 asks for DHCP, whose answers fill in whatever else is 0. Returns once there is an address.
void start_network(const Addressing& wanted, const std::optional<Mac>& port);
bool has_nic();

// Moves frames in and out. It needs the lock.
void pump_network();
// The same if there is anything to do, and nobody else is doing it. It is cheap otherwise.
void poll_network();
// For one who needs a pumping by then. It needs the lock.
void pump_network_by(u64 deadline_ns);
u64 next_network_ns();

// Linux would deliver what the program has written even after its exit. This waits while that makes progress.
void drain_network();

// Counts the frames that the NIC has sent and received.
u64 nic_frames();
// Counts the pumpings.
u64 network_activity();

// For a core that will not poll for a while. False if there is work already.
bool arm_network_interrupt();
void note_network_interrupt();

}  // namespace farseal::kernel
