// The rest of what the hosted code, libstdc++ and gcc's unwinder ask of a C library.
#pragma once

namespace farseal::kernel {

// On a fiber, before anything throws.
void prepare_for_exceptions();

}  // namespace farseal::kernel
