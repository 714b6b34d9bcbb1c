// Where a member hands a channel to its one user, and gets it back.
#pragma once

#include "fabric/cluster/extents.h"
#include "fabric/cluster/window_keys.h"

namespace farseal::fabric {

struct Port {
  enum class State : u8 { closed, wanted, ready };

  std::atomic<State> state{State::closed};
  // The user's while it is ready, and otherwise the member's.
  std::unique_ptr<Channel> channel;
  u32 generation = 0;
  u32 session_start = 0;
  u64 opened_ns = 0;

  WindowKeys keys;
  std::atomic<wire::Handle> wants_key_for{0};

  bool reaches(const Copy& copy) const { return copy.generation >= session_start; }
};

}  // namespace farseal::fabric
