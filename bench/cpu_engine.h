#pragma once

#include "secure_path/engines/cpu_engine.h"

namespace farseal::bench {

// By its name in the options.
inline const char* fastest_cpu_engine() { return secure::vaes_engine().engine != nullptr ? "vaes" : "aesni"; }

}  // namespace farseal::bench
