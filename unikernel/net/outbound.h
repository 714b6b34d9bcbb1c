// Whether the program may start traffic to other machines, or only answer theirs.
//
// QEMU can refuse a guest's TCP calls, but then drops every UDP reply too, so the kernel has to tell replies
// from calls.
#pragma once

#include "unikernel/net/addresses.h"

namespace farseal::kernel {

void forbid_outbound();

// After this, that port of ours may send datagrams to `sender`.
void note_datagram(u16 own_port, const IpEndpoint& sender);

// The first refusal is reported.
bool may_connect_to(const IpEndpoint& remote);
bool may_send_datagram(u16 own_port, const IpEndpoint& remote);

}  // namespace farseal::kernel
