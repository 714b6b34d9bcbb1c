// Page format 1. Every engine makes these same bytes, so any engine opens any other's page.
//
//   plain  = page (4096) | CRC-64/NVME of page (8, low byte first) | 8 zero bytes
//   tweak  = page id (8, low byte first) | write version (8, low byte first)
//   sealed = XTS-AES(key, tweak, plain), one data unit
#pragma once

#include "base/bytes.h"

namespace farseal::secure {

inline constexpr size_t trailer_bytes = 16;
inline constexpr size_t sealed_bytes = page_bytes + trailer_bytes;

// Both keys hold the data key, then the tweak key.
inline constexpr size_t xts128_key_bytes = 32;
inline constexpr size_t xts256_key_bytes = 64;

// A (key, tweak) pair seals one content, ever.
struct Tweak {
  u64 page_id = 0;
  u64 version = 0;
};
static_assert(sizeof(Tweak) == 16, "a Tweak's memory is the XTS tweak");

}  // namespace farseal::secure
