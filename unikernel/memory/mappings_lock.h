// Many cores may be in the pager at once, or one may be changing the mappings.
//
// A core shares the lock whenever it is in its scheduler or in a fault. Whoever changes the mappings holds
// the kernel lock too, so either is enough for reading them.
#pragma once

#include "dilos/pager.h"
#include "unikernel/machine/spinning.h"

namespace farseal::kernel {

// These do not nest: each sets this core's state.
void share_mappings();
void release_mappings();
// For a core that shares the lock for long.
void let_mappings_change();

// The holder must not sleep or fault. It may nest.
class [[nodiscard]] ChangingMappings : public dilos::Exclusive {
 public:
  ChangingMappings();
  ~ChangingMappings();

 private:
  KernelLocked locked_;
};

}  // namespace farseal::kernel
