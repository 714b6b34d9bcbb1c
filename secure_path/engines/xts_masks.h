// The masks that XTS puts on both sides of AES: block i's is the encrypted tweak times x^i, modulo
// x^128 + x^7 + x^2 + x + 1. They are made a batch ahead of their use, none waiting on its neighbour.
#pragma once

#include "secure_path/engines/lanes.h"

namespace farseal::secure {

// As many vectors as keep the AES units busy and still leave registers for the CRC.
inline constexpr size_t batch_vectors = 8;

template <class Width>
class XtsMasks {
 public:
  using Vector = typename Width::Vector;
  static constexpr size_t batch_blocks = batch_vectors * Width::lanes;
  static constexpr size_t field_degree = 128;

  [[gnu::always_inline]] void make_first_batch(__m128i encrypted_tweak) {
#pragma GCC unroll 8
    for (size_t block = 0; block < batch_blocks; block += Width::lanes) {
      __m128i lanes[Width::lanes];
#pragma GCC unroll 2
      for (size_t i = 0; i < Width::lanes; ++i)
        lanes[i] = times_x_to_the(static_cast<int>(block + i), encrypted_tweak);
      Width::store(&masks_[block], Width::from_lanes(lanes));
    }
  }

  // One batch on is a shift by whole bytes, and one multiply to reduce what falls off the top.
  [[gnu::always_inline]] void make_by_shifting(size_t block) {
    constexpr int bytes = batch_blocks / 8;
    const Vector earlier = at(block - batch_blocks);
    const Vector overflow = Width::template shift_down<aes_block_bytes - bytes>(earlier);
    const Vector reduced = Width::multiply_lows(overflow, Width::in_every_lane(low_terms()));
    Width::store(&masks_[block], Width::template shift_up<bytes>(earlier) ^ reduced);
  }

  // From block 128 on, x^128 = x^7 + x^2 + x + 1 gives each mask as a sum of four earlier ones.
  [[gnu::always_inline]] void make_by_adding(size_t block) {
    const size_t base = block - field_degree;
    Width::store(&masks_[block], at(base + 7) ^ at(base + 2) ^ at(base + 1) ^ at(base));
  }

  [[gnu::always_inline]] Vector at(size_t block) const { return Width::load(&masks_[block]); }

  [[gnu::always_inline]] __m128i for_trailer() const {
    constexpr size_t base = page_blocks - field_degree;
    return masks_[base + 7] ^ masks_[base + 2] ^ masks_[base + 1] ^ masks_[base];
  }

 private:
  static constexpr size_t page_blocks = page_bytes / aes_block_bytes;

  [[gnu::always_inline]] static __m128i low_terms() { return OneLane::pair(0b1000'0111, 0); }

  [[gnu::always_inline]] static __m128i times_x_to_the(int exponent, __m128i value) {
    if (exponent == 0) return value;
    const __m128i carries = _mm_srli_epi64(value, 64 - exponent);
    return _mm_slli_epi64(value, exponent) ^ OneLane::shift_up<8>(carries) ^
           _mm_clmulepi64_si128(carries, low_terms(), 0x01);
  }

  alignas(cache_line_bytes) __m128i masks_[page_blocks];
};

}  // namespace farseal::secure
