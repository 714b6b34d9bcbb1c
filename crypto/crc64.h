// CRC-64/NVME, the one that mlx5 computes, and the arithmetic that its constants come from.
#pragma once

#include "base/bytes.h"

namespace farseal::secure {

// Table-driven, for any CPU.
u64 crc64(std::span<const u8> bytes);

// The CRC of one page, by carry-less multiplication where the CPU has it.
u64 page_crc64(const u8* page);

// Polynomials modulo the CRC's polynomial, bit-reflected as the CRC is: bit 63 is x^0 and bit 0 is x^63.
namespace crc_math {

inline constexpr u64 polynomial = 0x9A6C9329AC4BC9B5;  // Without its x^64 term.
inline constexpr u64 one = u64{1} << 63;

constexpr u64 times_x_to_the(size_t exponent, u64 value) {
  for (size_t i = 0; i < exponent; ++i) value = (value >> 1) ^ ((value & 1) * polynomial);
  return value;
}

// x^127 divided by the polynomial, for Barrett reduction.
inline constexpr u64 reciprocal = [] {
  u64 quotient = 0;
  for (size_t bit = 0; bit < 64; ++bit) quotient |= (times_x_to_the(63 + bit, one) & 1) << bit;
  return quotient;
}();

// The all-ones seed and final inversion add this same constant to every page's remainder.
inline constexpr u64 zero_page_crc = ~times_x_to_the(8 * page_bytes, ~u64{0});

}  // namespace crc_math
}  // namespace farseal::secure
