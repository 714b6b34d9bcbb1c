// Some file systems hand the reader's pages to a device or a daemon, even for a file that lacks O_DIRECT.
#pragma once

#include <sys/types.h>

#include "base/bytes.h"

namespace farseal::run {

bool may_be_read_directly(pid_t tid, u32 descriptor);

}  // namespace farseal::run
