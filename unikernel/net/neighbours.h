// The MACs of the machines on the NIC's link, and the sending of IP packets to them. smoltcp's own table is
// hidden, and asks for only one neighbour a second. All of this needs the network's lock.
#pragma once

#include "unikernel/net/frames.h"

namespace farseal::kernel {

// How often a neighbour that does not answer is asked.
inline constexpr u64 neighbour_patience_ns = 1'000'000'000;

// Sends a payload of any size, in fragments if need be. Nothing with a source that is not the NIC's leaves.
void send_packet(const IpHeader& header, std::span<const u8> payload);
// The same for a frame that lacks only its Ethernet header. It waits a few seconds for an unknown neighbour.
void send_frame(std::span<u8> frame, const IpAddress& source, const IpAddress& destination);

// For a sender that hears nothing: the neighbour on the way may have a new MAC.
void ask_the_way_to(const IpAddress& destination);

// A neighbour that is not known yet is remembered only if it `is_calling` us.
void learn_neighbour(const IpAddress& address, const Mac& mac, bool is_calling);
void receive_arp(const Arp& arp);

bool frames_await_neighbours();
// Asks again for those that frames wait for. Returns when to call again.
u64 keep_neighbours(u64 now_ns);

}  // namespace farseal::kernel
