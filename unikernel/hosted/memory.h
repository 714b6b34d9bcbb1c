// Memory for the hosted code. The keys of its sessions lie on its heap and its stacks, so all of those are
// wiped.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

// Zeroed whole pages, which wipe_hosted_secrets() will wipe. Stops the kernel if there are none.
u8* map_secret(size_t bytes);

// Takes no lock, so the other cores must have stopped. No hosted code can run afterwards.
void wipe_hosted_secrets();

}  // namespace farseal::kernel
