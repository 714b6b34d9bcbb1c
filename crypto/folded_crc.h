// A page's CRC-64/NVME by carry-less multiplication, fed one vector at a time.
#pragma once

#include "crypto/crc64.h"
#include "crypto/lanes.h"

namespace farseal::secure {

template <class Width>
class FoldedCrc {
 public:
  using Vector = typename Width::Vector;

  // Successive vectors go to this many separate sums in rotation, so that a multiplication need not wait for
  // the previous one.
  static constexpr size_t sums = Width::lanes == 1 ? 4 : 2;

  // Takes the page's vectors in order. Only `index` modulo `sums` matters.
  [[gnu::always_inline]] void add(size_t index, Vector data) {
    constexpr Multiplier one_turn = multiplier(8 * sizeof(Vector) * sums);
    Vector& sum = sums_[index % sums];
    sum = advance(sum, Width::in_every_lane(OneLane::load(&one_turn)), data);
    settle(sum);
  }

  // The format's trailer: the CRC in the low half, zeros in the high.
  [[gnu::always_inline]] __m128i trailer(const u8* /*page*/) const {
    static constexpr LaneMultipliers to_the_end = lane_multipliers();
    Vector total{};
#pragma GCC unroll 4
    for (size_t i = 0; i < sums; ++i) {
      total = advance(sums_[i], Width::load(&to_the_end.of_lane[i * Width::lanes]), total);
    }
    return barrett_reduce(Width::sum_of_lanes(total)) ^ OneLane::pair(crc_math::zero_page_crc, 0);
  }

 private:
  struct Multiplier {
    u64 for_low_half;
    u64 for_high_half;
  };
  struct LaneMultipliers {
    Multiplier of_lane[sums * Width::lanes];
  };

  // Multiplies a lane by x^bits. A product of reflected operands gains one factor of x by itself.
  static constexpr Multiplier multiplier(size_t bits) {
    return {crc_math::times_x_to_the(bits + 63, crc_math::one),
            crc_math::times_x_to_the(bits - 1, crc_math::one)};
  }

  // Moves each lane past the lanes after it, and past the 64 bits that a CRC appends.
  static constexpr LaneMultipliers lane_multipliers() {
    LaneMultipliers multipliers{};
    size_t lanes_after = sums * Width::lanes;
    for (Multiplier& each : multipliers.of_lane) each = multiplier(128 * --lanes_after + 64);
    return multipliers;
  }

  [[gnu::always_inline]] static Vector advance(Vector sum, Vector by, Vector addend) {
    return Width::multiply_lows(sum, by) ^ addend ^ Width::multiply_highs(sum, by);
  }

  [[gnu::always_inline]] static __m128i barrett_reduce(__m128i value) {
    const __m128i quotient = OneLane::multiply_lows(value, OneLane::pair(crc_math::reciprocal, 0));
    // The shift offsets the product's extra x but drops the x^0 term, so the quotient is added once more.
    const __m128i product = OneLane::multiply_lows(quotient, OneLane::pair(crc_math::polynomial << 1, 0));
    return OneLane::shift_down<8>(value ^ product) ^ _mm_move_epi64(quotient);
  }

  Vector sums_[sums]{};
};

}  // namespace farseal::secure
