#pragma once

#include "base/counter.h"

namespace farseal::fabric {

// What becomes of memory nodes on the network. docs/commands.md says what each one counts.
struct NodeCounters {
  Counter memory_nodes;
  Counter absent_nodes;
  Counter remote_room_bytes;
  Counter nodes_lost;
  Counter slow_nodes;
  Counter reconnects;
  Counter rebuilt_bytes;
  Counter unprotected_bytes;
  Counter scrubbed_bytes;
  Counter scrub_passes;
  Counter repaired_pages;
  Counter ruined_pages;
  Counter nic_sealed_pages;
};

}  // namespace farseal::fabric
