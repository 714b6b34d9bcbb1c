// When memory runs out, programs wait for their pages to be written to swap, and so never reach the OOM
// killer. The process that writes them needs socket buffers to do it, and Linux gives no process its own
// emergency reserves. So that process keeps a reserve of its own.
#pragma once

namespace farseal::posix {

// Sets memory aside, and frees it a little at a time whenever this process cannot allocate. The process must
// be locked in memory. Its threads start with the caller's scheduling policy. Later calls do nothing.
void keep_emergency_memory();

}  // namespace farseal::posix
