#pragma once

#include <sys/utsname.h>

namespace farseal::kernel {

// The release is that of the Linux interface on offer; C libraries check it. It needs the kernel lock.
inline constinit utsname system_name{"Linux", "farseal", "5.15.0", "Farseal", "x86_64", "(none)"};

}  // namespace farseal::kernel
