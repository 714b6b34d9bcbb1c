// Moves a pager's cap, as a state machine that the host drives between its other work.
//
// A smaller cap is reached as pages leave, so the pager is never over its cap, and faults go on meanwhile. If
// it cannot be reached, the first cap comes back.
#pragma once

#include "base/patience.h"
#include "dilos/pager.h"

namespace farseal::dilos {

// As people read it: 64 MiB, 1.5 GiB.
BoundedText<24> size_text(u64 bytes);

// A pager may have one at a time. Other threads may use the pager meanwhile.
class Resize {
 public:
  // Changes nothing yet.
  Resize(Pager& pager, u64 local_bytes);

  // True once it is over. Call it only where the host lets the pager evict.
  bool advance();
  // Empty, unless it is over and the cap is the first one still.
  const Text& refusal() const { return refusal_; }

 private:
  bool shrink();
  bool has_room_on_nodes();
  bool refuse(const Text& refusal);

  Pager& pager_;
  u32 first_cap_;
  u32 target_ = 0;
  u64 evictions_;  // when the cap last moved
  Patience patience_;
  Text refusal_;
};

}  // namespace farseal::dilos
