#include "unikernel/support/ref.h"

namespace farseal::kernel {

void Counted::release() {
  if (--references_ == 0) delete this;
}

}  // namespace farseal::kernel
