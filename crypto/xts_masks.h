// The masks that XTS puts on both sides of AES: block i's is the encrypted tweak times x^i, modulo x^128 +
// x^7 + x^2 + x + 1. The masks are computed a batch ahead of their use, and no mask waits for the one just
// before it.
#pragma once

#include "crypto/pass_steps.h"

namespace farseal::secure {

template <class Width>
class XtsMasks {
 public:
  using Vector = typename Width::Vector;
  static constexpr size_t batch_blocks = batch_vectors * Width::lanes;

  [[gnu::always_inline]] void make_first_batch(__m128i encrypted_tweak) {
    const Vector first = Width::in_every_lane(encrypted_tweak);
#pragma GCC unroll 8
    for (int block = 0; block < int{batch_blocks}; block += Width::lanes) {
      const Vector carries = Width::carries_of_halves(first, block);
      Width::store(&masks_[block], Width::shift_halves_up(first, block) ^ times_x64(carries));
    }
  }

  // Makes one vector of masks from the masks `distance` blocks earlier. A larger distance takes fewer
  // multiplications.
  template <size_t distance>
  [[gnu::always_inline]] void make(size_t block) {
    const size_t earlier = block - distance;
    if constexpr (distance == 128) {
      // x^128 = x^7 + x^2 + x + 1, so there is nothing to multiply.
      Vector sum = at(earlier + 7) ^ at(earlier + 2);
      settle(sum);
      sum ^= at(earlier + 1);
      settle(sum);
      Width::store(&masks_[block], sum ^ at(earlier));
    } else if constexpr (distance == 64) {
      Width::store(&masks_[block], times_x64(at(earlier)));
    } else {
      static_assert(distance < 64 && distance % 8 == 0);
      Vector mask = at(earlier);
      settle(mask);
      const Vector overflow = Width::template shift_down<aes_block_bytes - distance / 8>(mask);
      Width::store(&masks_[block],
                   Width::template shift_up<distance / 8>(mask) ^ Width::multiply_lows(overflow, x128()));
    }
  }

  [[gnu::always_inline]] Vector at(size_t block) const { return Width::load(&masks_[block]); }

  [[gnu::always_inline]] __m128i for_trailer() const {
    constexpr size_t earlier = page_blocks - 128;
    return masks_[earlier + 7] ^ masks_[earlier + 2] ^ masks_[earlier + 1] ^ masks_[earlier];
  }

 private:
  // x^128, reduced, in every half of every lane.
  [[gnu::always_inline]] static Vector x128() { return Vector{} + 0b1000'0111; }

  [[gnu::always_inline]] static Vector times_x64(Vector value) {
    return Width::low_half_up(value) ^ Width::multiply_highs(x128(), value);
  }

  alignas(cache_line_bytes) __m128i masks_[page_blocks];
};

}  // namespace farseal::secure
