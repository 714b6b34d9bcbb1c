// The vector widths behind one set of names. A lane is 128 bits: one AES block.
#pragma once

#include <immintrin.h>

#include "crypto/cpu_features.h"
#include "crypto/key_schedule.h"

namespace farseal::secure {

// Each file that includes this is compiled for its own instruction set, so each needs its own copy.
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// Makes the compiler finish a value here, in a register, so that the order written is the order run.
template <class Vector>
[[gnu::always_inline]] inline void settle(Vector& value) {
  asm volatile("" : "+v"(value));
}

struct OneLane {
  using Vector = __m128i;
  static constexpr size_t lanes = 1;

  static Vector load(const void* from) { return _mm_loadu_si128(static_cast<const Vector*>(from)); }
  static void store(void* to, Vector value) { _mm_storeu_si128(static_cast<Vector*>(to), value); }
  static Vector pair(u64 low, u64 high) {
    return _mm_set_epi64x(static_cast<i64>(high), static_cast<i64>(low));
  }
  static Vector in_every_lane(__m128i block) { return block; }
  static Vector in_first_lane(__m128i block) { return block; }
  static Vector lane_numbers() { return Vector{}; }
  static __m128i sum_of_lanes(Vector value) { return value; }

  static Vector reversed_order() {
    return _mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  }
  static Vector reverse_bytes(Vector value) { return _mm_shuffle_epi8(value, reversed_order()); }
  static Vector swap_halves(Vector value) { return _mm_shuffle_epi32(value, _MM_SHUFFLE(1, 0, 3, 2)); }

  static Vector encrypt(Vector state, Vector key) { return _mm_aesenc_si128(state, key); }
  static Vector decrypt(Vector state, Vector key) { return _mm_aesdec_si128(state, key); }
  static Vector encrypt_last(Vector state, Vector key) { return _mm_aesenclast_si128(state, key); }
  static Vector decrypt_last(Vector state, Vector key) { return _mm_aesdeclast_si128(state, key); }

  static Vector multiply_lows(Vector a, Vector b) { return _mm_clmulepi64_si128(a, b, 0x00); }
  static Vector multiply_highs(Vector a, Vector b) { return _mm_clmulepi64_si128(a, b, 0x11); }
  static Vector multiply_low_by_high(Vector a, Vector b) { return _mm_clmulepi64_si128(a, b, 0x10); }

  // Shifts of each 64-bit half: up by `bits` plus the lane's number, and the bits that this pushes out.
  static Vector shift_halves_up(Vector value, int bits) { return _mm_slli_epi64(value, bits); }
  static Vector carries_of_halves(Vector value, int bits) { return _mm_srli_epi64(value, 64 - bits); }
  static Vector low_half_up(Vector value) { return _mm_unpacklo_epi64(Vector{}, value); }

  template <int bytes>
  static Vector shift_up(Vector value) {
    return _mm_slli_si128(value, bytes);
  }
  template <int bytes>
  static Vector shift_down(Vector value) {
    return _mm_srli_si128(value, bytes);
  }

  // Call this after using a key. Otherwise the next signal frame, context switch or core dump would store
  // round keys.
  static void clear_registers() {
    asm volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; pxor %%xmm\\n, %%xmm\\n; .endr"
                 :
                 :
                 : "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
  }
};

#ifdef __VAES__
struct TwoLanes {
  using Vector = __m256i;
  static constexpr size_t lanes = 2;

  static Vector load(const void* from) { return _mm256_loadu_si256(static_cast<const Vector*>(from)); }
  static void store(void* to, Vector value) { _mm256_storeu_si256(static_cast<Vector*>(to), value); }
  static Vector in_every_lane(__m128i block) { return _mm256_broadcastsi128_si256(block); }
  static Vector in_first_lane(__m128i block) { return _mm256_zextsi128_si256(block); }
  static Vector lane_numbers() { return Vector{0, 0, 1, 0}; }
  static __m128i sum_of_lanes(Vector value) {
    return _mm256_castsi256_si128(value) ^ _mm256_extracti128_si256(value, 1);
  }

  static Vector reverse_bytes(Vector value) {
    return _mm256_shuffle_epi8(value, in_every_lane(OneLane::reversed_order()));
  }
  static Vector swap_halves(Vector value) { return _mm256_shuffle_epi32(value, _MM_SHUFFLE(1, 0, 3, 2)); }

  static Vector encrypt(Vector state, Vector key) { return _mm256_aesenc_epi128(state, key); }
  static Vector decrypt(Vector state, Vector key) { return _mm256_aesdec_epi128(state, key); }
  static Vector encrypt_last(Vector state, Vector key) { return _mm256_aesenclast_epi128(state, key); }
  static Vector decrypt_last(Vector state, Vector key) { return _mm256_aesdeclast_epi128(state, key); }

  static Vector multiply_lows(Vector a, Vector b) { return _mm256_clmulepi64_epi128(a, b, 0x00); }
  static Vector multiply_highs(Vector a, Vector b) { return _mm256_clmulepi64_epi128(a, b, 0x11); }
  static Vector multiply_low_by_high(Vector a, Vector b) { return _mm256_clmulepi64_epi128(a, b, 0x10); }

  static Vector plus_lane_number(int bits) { return Vector{0, 0, 1, 1} + bits; }
  static Vector shift_halves_up(Vector value, int bits) {
    return _mm256_sllv_epi64(value, plus_lane_number(bits));
  }
  static Vector carries_of_halves(Vector value, int bits) {
    return _mm256_srlv_epi64(value, 64 - plus_lane_number(bits));
  }
  static Vector low_half_up(Vector value) { return _mm256_unpacklo_epi64(Vector{}, value); }

  template <int bytes>
  static Vector shift_up(Vector value) {
    return _mm256_slli_si256(value, bytes);
  }
  template <int bytes>
  static Vector shift_down(Vector value) {
    return _mm256_srli_si256(value, bytes);
  }

  static void clear_registers() { _mm256_zeroall(); }
};
#endif

#ifdef __AVX512BW__
// For XTS only.
struct FourLanes {
  using Vector = __m512i;
  static constexpr size_t lanes = 4;

  static Vector load(const void* from) { return _mm512_loadu_si512(from); }
  static void store(void* to, Vector value) { _mm512_storeu_si512(to, value); }
  static Vector in_every_lane(__m128i block) { return _mm512_broadcast_i32x4(block); }
  static __m128i sum_of_lanes(Vector value) {
    return TwoLanes::sum_of_lanes(_mm512_castsi512_si256(value) ^ _mm512_extracti64x4_epi64(value, 1));
  }

  static Vector encrypt(Vector state, Vector key) { return _mm512_aesenc_epi128(state, key); }
  static Vector decrypt(Vector state, Vector key) { return _mm512_aesdec_epi128(state, key); }
  static Vector encrypt_last(Vector state, Vector key) { return _mm512_aesenclast_epi128(state, key); }
  static Vector decrypt_last(Vector state, Vector key) { return _mm512_aesdeclast_epi128(state, key); }

  static Vector multiply_lows(Vector a, Vector b) { return _mm512_clmulepi64_epi128(a, b, 0x00); }
  static Vector multiply_highs(Vector a, Vector b) { return _mm512_clmulepi64_epi128(a, b, 0x11); }

  static Vector plus_lane_number(int bits) { return Vector{0, 0, 1, 1, 2, 2, 3, 3} + bits; }
  static Vector shift_halves_up(Vector value, int bits) {
    return _mm512_sllv_epi64(value, plus_lane_number(bits));
  }
  static Vector carries_of_halves(Vector value, int bits) {
    return _mm512_srlv_epi64(value, 64 - plus_lane_number(bits));
  }
  static Vector low_half_up(Vector value) { return _mm512_unpacklo_epi64(Vector{}, value); }

  template <int bytes>
  static Vector shift_up(Vector value) {
    return _mm512_bslli_epi128(value, bytes);
  }
  template <int bytes>
  static Vector shift_down(Vector value) {
    return _mm512_bsrli_epi128(value, bytes);
  }

  static void clear_registers() {
    _mm256_zeroall();
    clear_upper_registers();
  }
};
#endif

}  // namespace
}  // namespace farseal::secure
