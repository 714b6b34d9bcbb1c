// The NIC, for a protocol that builds its own frames. All of this needs the network's lock.
#pragma once

#include <optional>

#include "unikernel/net/nic.h"

namespace farseal::kernel {

inline constexpr u16 roce_port = 4791;

// Called from poll_network() and pump_network(), which flush whatever it transmits. It must call neither.
class RoceHandler {
 public:
  // An Ethernet frame with an IPv4 packet for our address and roce_port. The packet is no fragment, and has a
  // header of 20 bytes and then UDP's 8. No length or checksum has been checked. The frame is lent for the
  // call.
  virtual void receive(std::span<const u8> frame, u64 now_ns) = 0;
  // The time given to call_roce_handler_by() has come, and is forgotten.
  virtual void keep_time(u64 now_ns) = 0;

 protected:
  ~RoceHandler() = default;
};

void set_roce_handler(RoceHandler& handler);
// The earliest time that has been asked for holds. It counts in next_network_ns().
void call_roce_handler_by(u64 deadline_ns);

const Mac& own_mac();
// The MAC of that machine, or of the gateway to it. Empty until ARP has told, so call again later. Call it
// for each burst of frames: a neighbour in use is asked again now and then, and a change is followed.
std::optional<Mac> next_hop_mac(u32 destination, u64 now_ns);

bool can_transmit_frame();
// Copies the frame. False if the card has no room.
bool transmit_frame(std::span<const u8> frame);
// The same, but a frame for which the card has no room waits, unless very many do.
void queue_frame(std::span<const u8> frame);
// Tells the card of the frames transmitted.
void flush_frames();

}  // namespace farseal::kernel
