// The pager's link to its memory nodes on a machine with no launcher: a fabric::Cluster, over the machine's
// own NIC. It offloads nothing.
#pragma once

#include "fabric/queue_pair.h"
#include "unikernel/options.h"

namespace farseal::kernel {

// Stops the kernel if too few of the nodes can be used. Wipes the secret in `options`.
fabric::Link& connect_to_nodes(Options& options);

bool has_nodes();

// The RAM that its connections will take once the pager uses all its queue pairs. It needs nodes.
u64 bytes_for_node_connections();
// After the other cores have stopped, with the network's lock and the fibers seized. The first asks the
// nodes to take their memory back, and the second takes that a step on and says whether it is done.
void start_leaving_nodes();
bool has_left_nodes();

}  // namespace farseal::kernel
