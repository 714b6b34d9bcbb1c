// GHASH by carry-less multiplication, with one reduction for many products.
//
// It is computed as POLYVAL (RFC 8452, appendix A), which spares every product a shift: blocks have their
// bytes reversed, the hash key is multiplied by x once, and each product is divided by x^128, modulo
// x^128 + x^127 + x^126 + x^121 + 1.
#pragma once

#include "crypto/lanes.h"

namespace farseal::secure {

// The terms x^127, x^126 and x^121, as they lie in a high half.
inline constexpr u64 polyval_high_terms = u64{0b1100'0010} << 56;

template <class Width>
class SumOfProducts {
 public:
  using Vector = typename Width::Vector;

  [[gnu::always_inline]] void add(Vector a, Vector b) {
    accumulate(low_, Width::multiply_lows(a, b));
    accumulate(middle_, Width::multiply_low_by_high(a, b));
    accumulate(middle_, Width::multiply_low_by_high(b, a));
    accumulate(high_, Width::multiply_highs(a, b));
  }

  [[gnu::always_inline]] __m128i reduced() const {
    return Width::sum_of_lanes(high_ ^ over_x64(middle_ ^ over_x64(low_)));
  }

 private:
  // Adds each product at once. Otherwise the compiler spills pending products to the stack, where they would
  // reveal the hash key.
  [[gnu::always_inline]] static void accumulate(Vector& sum, Vector product) {
    sum ^= product;
    settle(sum);
  }

  [[gnu::always_inline]] static Vector over_x64(Vector value) {
    const Vector terms = Width::in_every_lane(OneLane::pair(polyval_high_terms, 0));
    return Width::swap_halves(value) ^ Width::multiply_lows(value, terms);
  }

  Vector low_{};
  Vector middle_{};
  Vector high_{};
};

[[gnu::always_inline]] inline __m128i hash_product(__m128i a, __m128i b) {
  SumOfProducts<OneLane> product;
  product.add(a, b);
  return product.reduced();
}

// Converts GCM's hash key, the encrypted block of zeros, to POLYVAL's form.
[[gnu::always_inline]] inline __m128i to_polyval_key(__m128i hash_key) {
  const __m128i key = OneLane::reverse_bytes(hash_key);
  const __m128i shifted =
      OneLane::shift_halves_up(key, 1) ^ OneLane::low_half_up(OneLane::carries_of_halves(key, 1));
  const __m128i overflowed = _mm_shuffle_epi32(_mm_srai_epi32(key, 31), _MM_SHUFFLE(3, 3, 3, 3));
  return shifted ^ (overflowed & OneLane::pair(1, polyval_high_terms));
}

}  // namespace farseal::secure
