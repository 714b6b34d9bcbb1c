// The launcher's side of a ResizeCall, for `boot` and `serve`.
#pragma once

#include "launch/shared_block.h"

namespace farseal::launch {

// Returns a refusal, or nothing once the cap has moved. For one thread at a time.
Text ask_to_resize(ResizeCall& call, u64 local_bytes);
// Makes that return, for when the compute node has ended.
inline void hang_up(ResizeCall& call) { call.is_heard = 0; }

}  // namespace farseal::launch
