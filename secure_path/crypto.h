// The user's choice of engine, and where that puts the cryptography.
#pragma once

#include <array>

#include "crypto/cpu_engine.h"

namespace farseal::secure {

enum class Crypto : u32 { automatic, aesni, vaes, gcrypt, rnic, none };

inline constexpr std::array<const char*, 6> crypto_names{"auto", "aesni", "vaes", "gcrypt", "rnic", "none"};

constexpr const char* name_of(Crypto crypto) { return crypto_names[static_cast<size_t>(crypto)]; }

struct Route {
  Crypto crypto = Crypto::none;
  CpuEngine* cpu = nullptr;  // null for `rnic` and `none`

  bool may_offload() const { return crypto == Crypto::rnic || crypto == Crypto::automatic; }
  bool sealed() const { return crypto != Crypto::none; }
  // For pages that nobody is waiting for, which are not worth the CPU's time.
  Route in_background() const { return may_offload() ? Route{Crypto::rnic} : *this; }
};

struct RouteChoice {
  Route route;
  const char* refusal = nullptr;  // why the engine cannot work here, if it cannot
};

// A named engine is never replaced by another. `automatic` pairs the RNIC with the fastest CPU engine that
// passes its known-answer test, and becomes `rnic` if there is none or the CPU is emulated. `gcrypt` is the
// host's way to that engine, null if it has no libraries.
RouteChoice choose_route(Crypto wanted, EngineChoice (*gcrypt)(), bool cpu_is_emulated);

}  // namespace farseal::secure
