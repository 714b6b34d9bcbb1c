// When a cluster has enough nodes to start.
#pragma once

#include "fabric/cluster/roster.h"

namespace farseal::fabric {

// Returns once there is a node for each replica, and the others have joined, failed or had a moment more.
// Throws if too few can be used, naming each that cannot: at once if they refuse us, and otherwise after
// `patience_ns`. `pool` may be null.
void wait_for_start(const SharedState& shared, const Roster& roster, const pool::Following* pool,
                    const std::string& pool_label, u64 patience_ns);

}  // namespace farseal::fabric
