// Which of the link's packets are let in, and who gets them. All of this needs the network's lock.
#pragma once

#include "unikernel/net/frames.h"

namespace farseal::kernel {

// Call before the first packet.
void start_inbound();
// The packet may be a fragment, or another machine's.
void receive_packet(const Packet& packet, u64 now_ns);

}  // namespace farseal::kernel
