// The standard streams, which are the launcher's own.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

// Stream 0 reads into the program's buffer; 1 and 2 write from it. Moves at most one block, and returns the
// number of bytes or -errno. Other threads run meanwhile.
i64 transfer_stream(size_t stream, u64 buffer, u64 bytes);
bool stream_is_terminal(size_t stream);

}  // namespace farseal::kernel
