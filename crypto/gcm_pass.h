// AES-GCM in one pass over a page, at either vector width.
//
// A batch of counters goes through the AES rounds together. Between two rounds, one vector of the previous
// batch's ciphertext joins the hash, from a private copy: the sealed page may change at any moment.
#pragma once

#include "crypto/gcm_nonce.h"
#include "crypto/ghash.h"
#include "crypto/pass_steps.h"

namespace farseal::secure {

template <class Width, size_t rounds, Direction direction>
class GcmPass {
 public:
  // When opening, returns whether the tag is valid. When sealing, writes the tag and returns true. The tweak
  // must satisfy tweak_fits().
  [[gnu::always_inline]] static bool run(const KeySchedule& schedule, Tweak tweak, const u8* from, u8* to) {
    prefetch(from, to, 0, prefetch_bytes);
    const GcmNonce nonce = nonce_of(tweak);
    // Counter blocks are kept with their bytes reversed, so that counting is an addition.
    const __m128i tag_counter =
        OneLane::reverse_bytes(OneLane::pair(nonce.low, nonce.high)) + OneLane::pair(1, 0);
    Vector counters = Width::in_every_lane(tag_counter) + Width::lane_numbers() + count(1);
    Vector ciphertext[batch_vectors];

    __m128i hash = OneLane::reverse_bytes(OneLane::pair(tweak.page_id, tweak.version));
    hash = times_hash_key(schedule, hash);
    run_batch<false>(schedule, counters, ciphertext, hash, from, to, 0);
#pragma GCC unroll 1
    for (size_t offset = batch_bytes; offset < page_bytes; offset += batch_bytes)
      run_batch<true>(schedule, counters, ciphertext, hash, from, to, offset);

    Products products;
#pragma GCC unroll 8
    for (size_t i = 0; i < batch_vectors; ++i) add_to_hash(schedule, products, ciphertext, hash, i);
    const __m128i lengths_in_bits = OneLane::pair(8 * page_bytes, 8 * sizeof tweak);
    hash = times_hash_key(schedule, products.reduced() ^ lengths_in_bits);
    const __m128i tag =
        OneLane::reverse_bytes(hash) ^
        cipher_block<rounds, Direction::seal>(schedule.encrypt, OneLane::reverse_bytes(tag_counter));

    if constexpr (sealing) {
      OneLane::store(to + page_bytes, tag);
      return true;
    } else {
      const __m128i difference = tag ^ OneLane::load(from + page_bytes);
      return _mm_testz_si128(difference, difference) != 0;
    }
  }

 private:
  using Vector = typename Width::Vector;
  using Products = SumOfProducts<Width>;

  static constexpr bool sealing = direction == Direction::seal;
  static constexpr size_t batch_blocks = batch_vectors * Width::lanes;
  static constexpr size_t batch_bytes = batch_blocks * aes_block_bytes;
  static_assert(batch_vectors + 1 < rounds && batch_blocks <= hash_key_powers);

  [[gnu::always_inline]] static Vector count(u64 blocks) {
    return Width::in_every_lane(OneLane::pair(blocks, 0));
  }

  [[gnu::always_inline]] static __m128i times_hash_key(const KeySchedule& schedule, __m128i value) {
    forget_loads();
    return hash_product(value, OneLane::load(&schedule.hash_powers[hash_key_powers - 1]));
  }

  // A batch's last block is multiplied by the hash key, the one before by its square, and so on.
  [[gnu::always_inline]] static void add_to_hash(const KeySchedule& schedule, Products& products,
                                                 const Vector* ciphertext, __m128i hash_so_far, size_t i) {
    forget_loads();
    Vector blocks = Width::load(&ciphertext[i]);
    if (i == 0) blocks ^= Width::in_first_lane(hash_so_far);
    products.add(blocks,
                 Width::load(&schedule.hash_powers[hash_key_powers - batch_blocks + i * Width::lanes]));
  }

  // Encrypts or decrypts one batch while it hashes the previous one, which is in `ciphertext`. Then leaves
  // this batch's ciphertext there, with the bytes reversed.
  template <bool with_hash>
  [[gnu::always_inline]] static void run_batch(const KeySchedule& schedule, Vector& counters,
                                               Vector* ciphertext, __m128i& hash, const u8* from, u8* to,
                                               size_t offset) {
    if (offset + prefetch_bytes < page_bytes) prefetch(from, to, offset + prefetch_bytes, batch_bytes);

    Vector states[batch_vectors];
    Vector key = round_key<Width>(schedule.encrypt, 0);
#pragma GCC unroll 8
    for (Vector& state : states) {
      state = Width::reverse_bytes(counters) ^ key;
      settle(state);
      counters += count(Width::lanes);
      settle(counters);
    }
    keep_in_memory(&counters);

    Products products;
#pragma GCC unroll 14
    for (size_t round = 1; round < rounds; ++round) {
      key = round_key<Width>(schedule.encrypt, round);
#pragma GCC unroll 8
      for (Vector& state : states) {
        state = Width::encrypt(state, key);
        finish_round(state);
      }
      const size_t i = round - 1;
      if (with_hash && i < batch_vectors) add_to_hash(schedule, products, ciphertext, hash, i);
      if (with_hash && i == batch_vectors) {
        hash = products.reduced();
        settle(hash);
      }
    }

    key = round_key<Width>(schedule.encrypt, rounds);
#pragma GCC unroll 8
    for (size_t i = 0; i < batch_vectors; ++i) {
      // The only read of this part of a sealed page: after settle(), the compiler cannot load it again.
      Vector input = Width::load(from + offset + i * sizeof(Vector));
      settle(input);
      const Vector output = Width::encrypt_last(states[i], key) ^ input;
      Width::store(to + offset + i * sizeof(Vector), output);
      Width::store(&ciphertext[i], Width::reverse_bytes(sealing ? output : input));
      keep_in_memory(ciphertext);
    }
  }

  // Forces values that are not secret out to memory. In registers they would crowd out secret values, which
  // must not be spilled to the stack.
  [[gnu::always_inline]] static void keep_in_memory(Vector* values) {
    asm volatile("" : : "r"(values) : "memory");
  }
};

}  // namespace farseal::secure
