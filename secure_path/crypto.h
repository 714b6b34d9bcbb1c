// The user's choice of engine, and where that puts the cryptography.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "secure_path/engines/cpu_engine.h"

namespace farseal::secure {

enum class Crypto : u32 { automatic, aesni, vaes, gcrypt, rnic, none };

inline constexpr std::array<const char*, 6> crypto_names{"auto", "aesni", "vaes", "gcrypt", "rnic", "none"};

constexpr const char* name_of(Crypto crypto) { return crypto_names[static_cast<size_t>(crypto)]; }

constexpr std::optional<Crypto> parse_crypto(std::string_view name) {
  for (size_t index = 0; index < crypto_names.size(); ++index) {
    if (name == crypto_names[index]) return static_cast<Crypto>(index);
  }
  return std::nullopt;
}

struct Route {
  Crypto crypto = Crypto::none;  // never `automatic`
  CpuEngine* cpu = nullptr;      // null for `rnic` and `none`

  bool offloaded() const { return crypto == Crypto::rnic; }
  bool sealed() const { return crypto != Crypto::none; }
};

struct RouteChoice {
  Route route;
  const char* refusal = nullptr;  // why the engine cannot work here, if it cannot
};

// A named engine is never replaced by another. `automatic` takes the fastest CPU engine that passes its
// known-answer test, or the RNIC if there is none or the CPU is emulated. `gcrypt` is the host's way to
// that engine, null if it has no libraries.
RouteChoice choose_route(Crypto wanted, EngineChoice (*gcrypt)(), bool cpu_is_emulated);

}  // namespace farseal::secure
