// Moving the cap, for `farseal resize` and for the program. Frames that a smaller cap leaves over go back to
// the launcher's machine, but stay set aside, so the cap can always return to where it was.
#pragma once

#include "base/text.h"

namespace farseal::kernel {

// For a core that shares the mappings. Works on a request for a few milliseconds at most.
void poll_resize();
// For a thread of the program, which waits. Returns a refusal, or nothing.
Text resize_for_program(u64 local_bytes);

}  // namespace farseal::kernel
