// The engine for any CPU: libgcrypt's XTS with our CRC, and its GCM. Linux only.
#pragma once

#include "crypto/cpu_engine.h"

namespace farseal::secure {

// The first call allocates. It sets none of libgcrypt's options, which stay the program's to choose.
EngineChoice gcrypt_engine();

// VAES, else AES-NI, else libgcrypt.
EngineChoice fastest_cpu_engine();
// The same, or else it throws.
CpuEngine& require_cpu_engine();

}  // namespace farseal::secure
