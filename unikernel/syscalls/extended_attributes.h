#pragma once

#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {

// setxattr() to fremovexattr().
Outcome extended_attribute_syscall(const Syscall& call);

}  // namespace farseal::kernel
