#pragma once

#include "fabric/queue_pair.h"
#include "fabric/wire/chunk_messages.h"

namespace farseal::fabric {

// One copy of one extent, which another cluster may claim read-only.
struct Loan {
  u64 memory_node;  // its identity
  u64 session;
  u32 part;  // of the row of slots
  wire::Handle handle;
};

}  // namespace farseal::fabric
