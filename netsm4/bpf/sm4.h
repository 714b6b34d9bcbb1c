// Table-driven SM4 in counter mode. The build sets BLOCKS, the blocks that go through the rounds side by
// side, and ROUNDS, the rounds in each pass of the loop that stands for the switch's recirculation.
#pragma once

#include "netsm4/bpf/maps.h"

enum { group_bytes = BLOCKS * block_bytes };

// eBPF has no scaled addressing, so a shift and a mask make the byte offset. Left alone, clang would spend a
// register on each table.
static __always_inline __u64 look_up(const volatile void* four_tables, int table, __u64 scaled_byte) {
  const __u64 entry = opaque((scaled_byte & 255 * sizeof(__u32)) + (__u64)four_tables);
  return ((const volatile __u32*)entry)[256 * table];
}

static __always_inline __u64 add_substitute(__u64 sum, const volatile void* four_tables, __u64 word) {
  sum = opaque(sum ^ look_up(four_tables, 0, word >> 22));
  sum = opaque(sum ^ look_up(four_tables, 1, word >> 14));
  const __u64 third = look_up(four_tables, 2, word >> 6);
  return sum ^ opaque(third ^ look_up(four_tables, 3, word << 2));
}

static __always_inline void rotate_in(__u64 state[4], __u64 word) {
  state[0] = state[1];
  state[1] = state[2];
  state[2] = state[3];
  state[3] = word;
}

// The newest word comes last, since the others are ready long before it.
static __always_inline void run_round(__u64 state[4], const volatile void* four_tables, __u64 round_key) {
  rotate_in(state, add_substitute(state[0], four_tables, opaque(state[1] ^ state[2] ^ round_key) ^ state[3]));
}

// XORs BLOCKS blocks of the text with their keystream.
VERIFIED_ONCE int crypt_group(struct Workspace* work, __u64 offset) {
  if (!work || offset >= text_room) return 0;
  __u64 states[BLOCKS][4];
#pragma unroll
  for (int block = 0; block < BLOCKS; ++block) {
    for (int i = 0; i < 4; ++i) states[block][i] = work->counter_block[i];
    states[block][3] += offset / block_bytes + block;
  }
  __u32* volatile text_for_later = (__u32*)(work->text + offset);  // frees a register for the rounds
  const __u32* round_keys = work->round_keys.words;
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
  for (int block = 0; block < BLOCKS; ++block) {
    for (int i = 0; i < 4; ++i) text[4 * block + i] ^= bpf_htonl((__u32)states[block][3 - i]);
  }
  return 0;
}

// Encrypts or decrypts the start of the text, and spoils up to a group beyond it.
VERIFIED_ONCE int crypt_text(struct Workspace* work, __u64 length) {
  if (!work) return 0;
  for (__u64 offset = 0; offset < text_room && offset < opaque(length); offset += group_bytes)
    crypt_group(work, offset);
  return 0;
}

struct Block {
  __u32 words[4];
};

VERIFIED_ONCE int encrypt_block(const struct RoundKeys* round_keys, struct Block* block) {
  if (!round_keys || !block) return 0;
  __u64 state[4] = {block->words[0], block->words[1], block->words[2], block->words[3]};
#pragma unroll 4
  for (int round = 0; round < cipher_rounds; ++round) run_round(state, tables.round, round_keys->words[round]);
  for (int i = 0; i < 4; ++i) block->words[i] = state[3 - i];
  return 0;
}

VERIFIED_ONCE int expand_key(const struct Block* key, struct RoundKeys* round_keys) {
  if (!key || !round_keys) return 0;
  __u64 state[4];
  for (int i = 0; i < 4; ++i) state[i] = key->words[i] ^ tables.key_mask[i];
#pragma unroll 4
  for (int round = 0; round < cipher_rounds; ++round) {
    run_round(state, tables.key_round, tables.key_constants[round]);
    round_keys->words[round] = state[3];
  }
  return 0;
}
