// Table-driven SM4 in counter mode. The build sets BLOCKS, the number of blocks encrypted side by side, and
// ROUNDS, the number of rounds in each pass of the loop. A pass stands for one recirculation in NET-SM4's
// switch.
#pragma once

#include "extensions/gateway/bpf/maps.h"

enum { group_bytes = BLOCKS * block_bytes };

// widen and narrow convert between a word in network byte order and a WideWord.
static __always_inline WideWord widen(__be32 word) {
  __u64 wide = word;
  wide = (wide | wide << 16) & 0x0000ffff0000ffff;
  return ((wide | wide << 8) & 0x00ff00ff00ff00ff) << lane_shift;
}

static __always_inline __be32 narrow(WideWord wide) {
  wide >>= lane_shift;
  wide = (wide | wide >> 8) & 0x0000ffff0000ffff;
  return wide | wide >> 16;
}

// Without opaque(), clang would spend a register on each table.
static __always_inline WideWord look_up(const volatile void* four_tables, int table, __u64 lane) {
  return ((const volatile WideWord*)opaque(lane + (__u64)four_tables))[256 * table];
}

// Arranged for the shortest chain of dependent instructions. The newest word is the last to be ready.
static __always_inline void run_round(WideWord state[4], const volatile void* four_tables,
                                      WideWord round_key) {
  const WideWord input = opaque(state[1] ^ state[2] ^ round_key) ^ state[3];
  WideWord word = opaque(state[0] ^ look_up(four_tables, 0, (__u16)input));
  word = opaque(word ^ look_up(four_tables, 3, input >> 48));
  const WideWord second = look_up(four_tables, 1, (__u32)input >> 16);
  word ^= opaque(second ^ look_up(four_tables, 2, (__u16)(input >> 32)));
  for (int i = 0; i < 3; ++i) state[i] = state[i + 1];
  state[3] = word;
}

static __always_inline WideWord counter_word(const struct Workspace* work, __u64 block, int i) {
  return i < 3 ? work->nonce[i] : widen(bpf_htonl(work->first_block + block));
}

#if BLOCKS < 8

// XORs BLOCKS blocks of the text with their keystream.
VERIFIED_ONCE int crypt_group(struct Workspace* work, __u64 offset) {
  if (!work || offset >= text_room) return 0;
  __u32* volatile text_for_later = (__u32*)(work->text + offset);  // frees a register for the rounds
  WideWord states[BLOCKS][4];
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i)
    states[i / 4][i % 4] = counter_word(work, offset / block_bytes + i / 4, i % 4);
  const WideWord* round_keys = work->round_keys.words;
#pragma nounroll
  for (int pass = 0; pass < cipher_rounds / ROUNDS; ++pass, round_keys += ROUNDS) {
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
#pragma unroll
      for (int block = 0; block < BLOCKS; ++block) run_round(states[block], tables.round, round_keys[round]);
    }
  }
  __u32* text = text_for_later;
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) text[i] ^= narrow(states[i / 4][3 - i % 4]);
  return 0;
}

#else  // Eight blocks hide load latency, so the state is in memory, where a round takes fewer instructions.

union Lanes {
  WideWord word;
  __u16 lanes[4];
};

// Makes each block's next word, and its input to the next round.
static __always_inline void run_round_in_memory(volatile WideWord words[5][BLOCKS],
                                                volatile union Lanes inputs[BLOCKS],
                                                WideWord next_round_key) {
#pragma unroll
  for (int block = 0; block < BLOCKS; ++block) {
    WideWord word = words[0][block];
#pragma unroll
    for (int i = 0; i < 4; ++i) word = opaque(word ^ look_up(tables.round, i, inputs[block].lanes[i]));
    words[4][block] = word;
    inputs[block].word = opaque(opaque(word ^ next_round_key) ^ words[2][block]) ^ words[3][block];
  }
}

VERIFIED_ONCE int crypt_group(struct Workspace* work, __u64 offset) {
  if (!work || offset >= text_room) return 0;
  const WideWord* round_keys = work->round_keys.words;
  volatile WideWord(*words)[BLOCKS] = work->words;
  volatile union Lanes inputs[BLOCKS];
  const WideWord shared_input = work->nonce[1] ^ work->nonce[2] ^ round_keys[0];
#pragma unroll
  for (int block = 0; block < BLOCKS; ++block) {
    for (int i = 0; i < 4; ++i) words[i][block] = counter_word(work, offset / block_bytes + block, i);
    inputs[block].word = shared_input ^ words[3][block];
  }
#pragma nounroll
  for (__u64 done = 0; done < cipher_rounds; done += ROUNDS, words += ROUNDS) {
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round)
      run_round_in_memory(words + round, inputs, round_keys[(done + round + 1) % cipher_rounds]);
  }
  __u32* text = (__u32*)(work->text + offset);
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) text[i] ^= narrow(words[3 - i % 4][i / 4]);
  return 0;
}

#endif

// Encrypts or decrypts the text's first `length` bytes, and may overwrite up to `group_bytes` after them.
VERIFIED_ONCE int crypt_text(struct Workspace* work, const struct CipherBlock* counter_block, __u64 length) {
  if (!work || !counter_block) return 0;
  for (int i = 0; i < 3; ++i) work->nonce[i] = widen(counter_block->words[i]);
  work->first_block = bpf_ntohl(counter_block->words[3]);
  for (__u64 offset = 0; offset < text_room && offset < opaque(length); offset += group_bytes)
    crypt_group(work, offset);
  return 0;
}

VERIFIED_ONCE int encrypt_block(const struct RoundKeys* round_keys, struct CipherBlock* block) {
  if (!round_keys || !block) return 0;
  WideWord state[4];
  for (int i = 0; i < 4; ++i) state[i] = widen(block->words[i]);
#pragma unroll 4
  for (int round = 0; round < cipher_rounds; ++round)
    run_round(state, tables.round, round_keys->words[round]);
  for (int i = 0; i < 4; ++i) block->words[i] = narrow(state[3 - i]);
  return 0;
}

VERIFIED_ONCE int expand_key(const struct CipherBlock* key, struct RoundKeys* round_keys) {
  if (!key || !round_keys) return 0;
  WideWord state[4];
  for (int i = 0; i < 4; ++i) state[i] = widen(key->words[i]) ^ tables.key_mask[i];
#pragma unroll 4
  for (int round = 0; round < cipher_rounds; ++round) {
    run_round(state, tables.key_round, tables.key_constants[round]);
    round_keys->words[round] = state[3];
  }
  return 0;
}
