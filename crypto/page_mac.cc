#include "crypto/page_mac.h"

#include <immintrin.h>

namespace farseal::secure {
namespace {

using Sums = std::array<u64, 4>;

Sums sums_of_64_bit_words(const u8* page, const u64* key) {
  using Wide = unsigned __int128;
  std::array<Wide, 2> sums{};
#pragma GCC unroll 4
  for (size_t offset = 0; offset < page_bytes; offset += 2 * sizeof(u64), key += 2) {
    u64 even = 0;
    u64 odd = 0;
    __builtin_memcpy(&even, page + offset, sizeof(even));
    __builtin_memcpy(&odd, page + offset + sizeof(even), sizeof(odd));
    sums[0] += Wide{even + key[0]} * (odd + key[1]);
    sums[1] += Wide{even + key[2]} * (odd + key[3]);
  }
  return __builtin_bit_cast(Sums, sums);
}

// Each word is multiplied by the one 32 bytes on.
[[gnu::target("avx2")]] Sums sums_of_32_bit_words(const u8* page, const u64* key) {
  const auto* words = reinterpret_cast<const __m256i*>(page);
  const auto* keys = reinterpret_cast<const __m256i*>(key);
  __m256i lanes[4] = {};  // NOLINT(modernize-avoid-c-arrays): a template would drop the type's attributes
  for (size_t index = 0; index < page_bytes / sizeof(__m256i); index += 2) {
#pragma GCC unroll 4
    for (size_t pass = 0; pass < 4; ++pass) {
      const __m256i* shifted = keys + index + 2 * pass;
      const __m256i first = _mm256_add_epi32(_mm256_loadu_si256(words + index), _mm256_loadu_si256(shifted));
      const __m256i second =
          _mm256_add_epi32(_mm256_loadu_si256(words + index + 1), _mm256_loadu_si256(shifted + 1));
      const __m256i highs = _mm256_mul_epu32(_mm256_srli_epi64(first, 32), _mm256_srli_epi64(second, 32));
      lanes[pass] = _mm256_add_epi64(lanes[pass], _mm256_add_epi64(_mm256_mul_epu32(first, second), highs));
    }
  }
  Sums sums{};
  for (size_t pass = 0; pass < 4; ++pass) {
    for (size_t lane = 0; lane < 4; ++lane) sums[pass] += static_cast<u64>(lanes[pass][lane]);
  }
  _mm256_zeroall();
  return sums;
}

}  // namespace

Block PageMac::tag(const u8* page) const {
  const Sums sums = (uses_avx2_ ? sums_of_32_bit_words : sums_of_64_bit_words)(page, key_.words.data());
  return cmac_.tag({reinterpret_cast<const u8*>(sums.data()), sizeof(sums)});
}

}  // namespace farseal::secure
