// The engine for any CPU: libgcrypt's XTS with our CRC, and its GCM. Linux only.
#pragma once

#include "crypto/cpu_engine.h"

namespace farseal::secure {

// The first call allocates. It sets none of libgcrypt's options, which stay the program's to choose.
EngineChoice gcrypt_engine();

// Returns the first engine that works here, of VAES, AES-NI and libgcrypt.
EngineChoice fastest_cpu_engine();
// Returns the engine that fastest_cpu_engine() chooses, or throws if none works.
CpuEngine& require_cpu_engine();

}  // namespace farseal::secure
