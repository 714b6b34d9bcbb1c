// An XTS key's AES round keys, in the order that the AES instructions use them.
#pragma once

#include "base/bytes.h"

namespace farseal::secure {

inline constexpr size_t aes_block_bytes = 16;
inline constexpr size_t aes128_rounds = 10;
inline constexpr size_t aes256_rounds = 14;

struct alignas(aes_block_bytes) RoundKey {
  u32 words[4];
};

struct KeySchedule {
  RoundKey encrypt[aes256_rounds + 1];
  RoundKey decrypt[aes256_rounds + 1];
  RoundKey tweak[aes256_rounds + 1];
  size_t rounds;  // Zero if there is no schedule.
};

}  // namespace farseal::secure
