// The pager's link to one tcp:// memory node, over the machine's own NIC. It offloads nothing.
#pragma once

#include "fabric/queue_pair.h"
#include "launch/options.h"
#include "unikernel/net/node_session.h"

namespace farseal::kernel {

// Stops the kernel if the node refuses it. `settings` must last as long as the link.
fabric::Link& connect_to_node(const NodeSettings& settings, const launch::Options& options);

// These do nothing if there is no such link. The first resumes a session whose connection has broken while no
// page was moving. The second needs the network's lock.
void keep_node();
void leave_node();

}  // namespace farseal::kernel
