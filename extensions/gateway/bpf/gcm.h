// GCM's tag (NIST SP 800-38D) over a workspace. eBPF has no carry-less multiply, so GHASH uses a table.
#pragma once

#include "extensions/gateway/bpf/maps.h"
#include "extensions/gateway/bpf/sm4.h"

// Values of a counter block's last word: block 1 masks the tag, and the text's keystream starts at block 2.
enum { gcm_tag_block = 1, gcm_first_text_block = 2 };

// In GCM's order, the highest bit of the first byte is x^0, so a shift to the right multiplies by x.
VERIFIED_ONCE int fill_multiples(struct Workspace* work, const struct CipherBlock* hash_key) {
  if (!work || !hash_key) return 0;
  __u64 first = (__u64)bpf_ntohl(hash_key->words[0]) << 32 | bpf_ntohl(hash_key->words[1]);
  __u64 second = (__u64)bpf_ntohl(hash_key->words[2]) << 32 | bpf_ntohl(hash_key->words[3]);
#pragma unroll
  for (int bit = 128; bit > 0; bit /= 2) {
    work->multiples[bit].halves[0] = bpf_cpu_to_be64(first);
    work->multiples[bit].halves[1] = bpf_cpu_to_be64(second);
    const __u64 overflow = -opaque(second & 1) & 0xe1ULL << 56;
    second = second >> 1 | first << 63;
    first = first >> 1 ^ overflow;
  }
#pragma unroll
  for (__u64 bit = 2; bit < 256; bit *= 2) {
    first = work->multiples[bit].halves[0];
    second = work->multiples[bit].halves[1];
#pragma nounroll
    for (__u64 rest = 1; rest < bit; ++rest) {
      work->multiples[bit + rest].halves[0] = first ^ work->multiples[rest].halves[0];
      work->multiples[bit + rest].halves[1] = second ^ work->multiples[rest].halves[1];
    }
  }
  return 0;
}

// Adds a block to the hash, and multiplies the sum by the hash key.
VERIFIED_ONCE int hash_block(struct Workspace* work, const struct HashBlock* block) {
  if (!work || !block) return 0;
  for (int i = 0; i < 2; ++i) work->hash.halves[i] ^= block->halves[i];
  __u64 product[4] = {};
#pragma unroll
  for (int i = 0; i < block_bytes; ++i) {
    // Byte i's multiple must be shifted by i bytes. Starting the loads in `zeros_before` does that shift.
    const __u64 byte = ((const volatile __u8*)&work->hash)[i];
    const __u8* multiple = (const __u8*)opaque((__u64)work + byte * sizeof(struct Multiple)) +
                           __builtin_offsetof(struct Workspace, multiples[0].halves);
    const volatile __u64* moved = (const volatile __u64*)(multiple - i % 8);
    for (int word = 0; word < (i % 8 ? 3 : 2); ++word)
      product[i / 8 + word] = opaque(product[i / 8 + word] ^ moved[word]);
  }
  // x^128 is 1 + x + x^2 + x^7. The product's last byte is zero, so one step reduces it.
  const __u64 third = bpf_be64_to_cpu(product[2]), fourth = bpf_be64_to_cpu(product[3]);
  const __u64 carried = third << 63 ^ third << 62 ^ third << 57;
  work->hash.halves[0] = product[0] ^ bpf_cpu_to_be64(third ^ third >> 1 ^ third >> 2 ^ third >> 7);
  work->hash.halves[1] =
      product[1] ^ bpf_cpu_to_be64(fourth ^ fourth >> 1 ^ fourth >> 2 ^ fourth >> 7 ^ carried);
  return 0;
}

VERIFIED_ONCE int hash_text(struct Workspace* work, __u64 length) {
  if (!work || length > text_room) return 0;
  volatile __u64* padding = (volatile __u64*)(work->text + length);
  padding[0] = padding[1] = 0;
#pragma nounroll
  for (__u64 offset = 0; offset < text_room && offset < opaque(length); offset = opaque(offset + block_bytes))
    hash_block(work, (const struct HashBlock*)(work->text + offset));
  return 0;
}

// The workspace has the round keys, the ciphertext, and the associated data with zeros after it. `block`
// starts with the 12 bytes of the nonce, and becomes the tag.
VERIFIED_ONCE int make_tag(struct Workspace* work, struct CipherBlock* block, __u64 associated_bytes,
                           __u64 text_bytes) {
  if (!work || !block) return 0;
  struct CipherBlock hash_key = {};
  encrypt_block(&work->round_keys, &hash_key);
  fill_multiples(work, &hash_key);
  work->hash = (struct HashBlock){};
#pragma unroll
  for (__u64 offset = 0; offset < associated_room; offset += block_bytes) {
    if (offset < opaque(associated_bytes))
      hash_block(work, (const struct HashBlock*)(work->associated + offset));
  }
  hash_text(work, text_bytes);
  const struct HashBlock lengths = {{bpf_cpu_to_be64(8 * associated_bytes), bpf_cpu_to_be64(8 * text_bytes)}};
  hash_block(work, &lengths);
  block->words[3] = bpf_htonl(gcm_tag_block);
  encrypt_block(&work->round_keys, block);
  for (int i = 0; i < 4; ++i) block->words[i] ^= ((const volatile __u32*)&work->hash)[i];
  return 0;
}
