// The steps that the XTS and GCM passes share.
#pragma once

#include "crypto/lanes.h"
#include "crypto/page_format.h"

namespace farseal::secure {

enum class Direction { seal, open };

// As many vectors as keep the AES units busy and still leave registers for the CRC or GHASH.
inline constexpr size_t batch_vectors = 8;
inline constexpr size_t page_blocks = page_bytes / aes_block_bytes;

// A page is usually cold or in another core's cache. Prefetching more than this at once measured slower.
inline constexpr size_t prefetch_bytes = 512;

[[gnu::always_inline]] inline void prefetch(const u8* from, u8* to, size_t offset, size_t bytes) {
#pragma GCC unroll 64
  for (size_t line = 0; line < bytes; line += cache_line_bytes) {
    __builtin_prefetch(from + offset + line);
    __builtin_prefetch(to + offset + line);
  }
}

// Keeps the compiler from carrying loaded values past this point. It would run out of registers and
// spill them, which is slower than loading again and leaves round keys on the stack.
[[gnu::always_inline]] inline void forget_loads() { asm volatile("" : : : "memory"); }

// Keeps the compiler from deferring AES rounds, and from holding on to their round keys meanwhile.
template <class Vector>
[[gnu::always_inline]] inline void finish_round(Vector state) {
  asm volatile("" : : "v"(state));
}

template <class Width>
[[gnu::always_inline]] inline typename Width::Vector round_key(const RoundKey* keys, size_t round) {
  forget_loads();
  return Width::in_every_lane(OneLane::load(&keys[round]));
}

template <size_t rounds, Direction direction>
[[gnu::always_inline]] inline __m128i cipher_block(const RoundKey* keys, __m128i state) {
  constexpr bool forward = direction == Direction::seal;
  forget_loads();
  state ^= OneLane::load(&keys[0]);
#pragma GCC unroll 14
  for (size_t round = 1; round < rounds; ++round) {
    const __m128i key = OneLane::load(&keys[round]);
    state = forward ? OneLane::encrypt(state, key) : OneLane::decrypt(state, key);
  }
  const __m128i key = OneLane::load(&keys[rounds]);
  return forward ? OneLane::encrypt_last(state, key) : OneLane::decrypt_last(state, key);
}

// Runs a pass with the schedule's number of rounds, and leaves nothing of the key in registers.
template <template <class, size_t, Direction> class Pass, class Width, Direction direction>
bool run_pass(const KeySchedule& schedule, Tweak tweak, const u8* from, u8* to) {
  // A key that was never loaded, or was wiped, is all zeros: anyone could open what it seals.
  if (schedule.rounds == 0) __builtin_trap();
  const bool intact = schedule.rounds == aes128_rounds
                          ? Pass<Width, aes128_rounds, direction>::run(schedule, tweak, from, to)
                          : Pass<Width, aes256_rounds, direction>::run(schedule, tweak, from, to);
  Width::clear_registers();
  return intact;
}

}  // namespace farseal::secure
