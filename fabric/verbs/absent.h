// What stands for rdma:// in a build that found no suitable rdma-core.
#pragma once

#include "base/posix/error.h"

namespace farseal::verbs {

[[noreturn]] inline void fail_as_absent() {
  posix::fail("rdma:// is off in this build: install rdma-core 44 or later and build again, or use tcp://");
}

}  // namespace farseal::verbs
