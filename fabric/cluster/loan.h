#pragma once

#include "crypto/page_format.h"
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

struct BorrowedPage {
  u64 remote;
  u32 key;
  secure::Tweak tweak;
};

}  // namespace farseal::fabric
