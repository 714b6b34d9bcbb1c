// The values that are precomputed from a key, in the order that the instructions use them.
#pragma once

#include "base/bytes.h"

namespace farseal::secure {

inline constexpr size_t aes_block_bytes = 16;
inline constexpr size_t aes128_rounds = 10;
inline constexpr size_t aes256_rounds = 14;
inline constexpr size_t hash_key_powers = 16;

struct alignas(aes_block_bytes) RoundKey {
  u32 words[4];
};

struct KeySchedule {
  RoundKey encrypt[aes256_rounds + 1];
  RoundKey decrypt[aes256_rounds + 1];    // XTS only.
  RoundKey tweak[aes256_rounds + 1];      // XTS only.
  RoundKey hash_powers[hash_key_powers];  // GCM only: the hash key's powers, highest first.
  size_t rounds;                          // Zero if there is no schedule.
};

}  // namespace farseal::secure
