// A remainder has its highest power of x in its lowest bit, as the bytes on the wire do.
#include "fabric/roce/icrc.h"

#include <wmmintrin.h>

#include <array>

#include "crypto/cpu_features.h"

namespace farseal::roce {
namespace {

constexpr u32 times_x_to_the(size_t power, u32 remainder) {
  for (; power > 0; --power) remainder = remainder >> 1 ^ (remainder & 1) * 0xedb8'8320;
  return remainder;
}

constexpr u32 x_to_the(size_t power) { return times_x_to_the(power, 0x8000'0000); }

// followed_by[n][byte] is what `byte` adds to the remainder when n more bytes follow it.
constexpr auto followed_by = [] {
  std::array<std::array<u32, 256>, sizeof(u64)> tables{};
  for (u32 byte = 0; byte < 256; ++byte) {
    u32 remainder = byte;
    for (auto& table : tables) table[byte] = remainder = times_x_to_the(8, remainder);
  }
  return tables;
}();

template <typename Word>
Word load(const u8* bytes) {
  Word word;
  __builtin_memcpy(&word, bytes, sizeof(word));
  return word;
}

[[gnu::always_inline]] inline u32 add_word(u32 remainder, u64 word) {
  word ^= remainder;
  remainder = 0;
#pragma GCC unroll 8
  for (size_t byte = 0; byte < sizeof(word); ++byte)
    remainder ^= followed_by[7 - byte][word >> 8 * byte & 0xff];
  return remainder;
}

// The factors that move a block so many bits on. A product of reflected operands comes out 33 places off.
template <size_t Bits>
__m128i factors() {
  constexpr u32 for_first_half = x_to_the(Bits + 64 - 33);
  constexpr u32 for_second_half = x_to_the(Bits - 33);
  return _mm_set_epi64x(for_second_half, for_first_half);
}

[[gnu::target("pclmul")]] __m128i fold(__m128i block, __m128i by, __m128i onto) {
  return _mm_clmulepi64_si128(block, by, 0x00) ^ _mm_clmulepi64_si128(block, by, 0x11) ^ onto;
}

}  // namespace

u32 crc_by_tables(u32 remainder, std::span<const u8> bytes) {
  for (; bytes.size() >= sizeof(u64); bytes = bytes.subspan(sizeof(u64)))
    remainder = add_word(remainder, load<u64>(bytes.data()));
  for (const u8 byte : bytes) remainder = remainder >> 8 ^ followed_by[0][(remainder ^ byte) & 0xff];
  return remainder;
}

// For an emulator, where a carry-less multiply is a call and each load a look-up, but a shift is a shift. The
// polynomial divides a sparse one, so a bit may be cleared if those 145, 183, 211 and 300 places on are
// flipped. That sweeps the whole message into its last five words.
u32 crc_by_shifts(u32 remainder, std::span<const u8> bytes) {
  static_assert(x_to_the(300) == (x_to_the(155) ^ x_to_the(117) ^ x_to_the(89) ^ x_to_the(0)));
  std::array<u64, 5> flips{remainder};
  const size_t words = bytes.size() / sizeof(u64);
  if (words <= flips.size()) return crc_by_tables(remainder, bytes);

  const u8* next = bytes.data();
#pragma GCC unroll 5
  for (size_t left = words - flips.size(); left > 0; --left, next += sizeof(u64)) {
    const u64 word = load<u64>(next) ^ flips[0];
    flips = {flips[1], flips[2] ^ word << 17 ^ word << 55, flips[3] ^ word >> 47 ^ word >> 9 ^ word << 19,
             flips[4] ^ word >> 45 ^ word << 44, word >> 20};
  }
  remainder = 0;
#pragma GCC unroll 5
  for (const u64 flip : flips) {
    remainder = add_word(remainder, load<u64>(next) ^ flip);
    next += sizeof(u64);
  }
  return crc_by_tables(remainder, bytes.subspan(words * sizeof(u64)));
}

[[gnu::target("pclmul")]] u32 crc_by_multiplying(u32 remainder, std::span<const u8> bytes) {
  constexpr size_t block = sizeof(__m128i);
  constexpr size_t lanes = 4;
  constexpr size_t stride = lanes * block;
  if (bytes.size() < stride) return crc_by_tables(remainder, bytes);

  __m128i sums[lanes];
#pragma GCC unroll 4
  for (size_t lane = 0; lane < lanes; ++lane) sums[lane] = load<__m128i>(&bytes[lane * block]);
  sums[0] ^= _mm_cvtsi32_si128(static_cast<int>(remainder));
  for (bytes = bytes.subspan(stride); bytes.size() >= stride; bytes = bytes.subspan(stride)) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < lanes; ++lane)
      sums[lane] = fold(sums[lane], factors<8 * stride>(), load<__m128i>(&bytes[lane * block]));
  }
  __m128i sum = sums[0];
#pragma GCC unroll 4
  for (size_t lane = 1; lane < lanes; ++lane) sum = fold(sum, factors<8 * block>(), sums[lane]);
  for (; bytes.size() >= block; bytes = bytes.subspan(block))
    sum = fold(sum, factors<8 * block>(), load<__m128i>(bytes.data()));
  return crc_by_tables(add_word(add_word(0, sum[0]), sum[1]), bytes);
}

u32 icrc(std::span<const u8> packet) {
  // Eight bytes of ones stand for InfiniBand's local route header.
  constexpr u32 after_route_header = 0xdebb'20e3;
  // These count as ones: IP's type of service, time to live and checksum, UDP's checksum, and the byte of the
  // base transport header that has the congestion marks.
  constexpr std::array<u64, 5> variant{0xff00, 0xffff'00ff, 0, 0xffff'0000, 0xff};

  u32 remainder = after_route_header;
#pragma GCC unroll 5
  for (size_t word = 0; word < variant.size(); ++word)
    remainder = add_word(remainder, load<u64>(&packet[word * sizeof(u64)]) | variant[word]);
  const secure::CpuFeatures cpu = secure::cpu_features();
  const std::span<const u8> rest = packet.subspan(sizeof(variant));
  return ~(cpu.pclmulqdq && !cpu.emulated ? crc_by_multiplying(remainder, rest)
                                          : crc_by_shifts(remainder, rest));
}

}  // namespace farseal::roce
