// XTS-AES and the CRC in one pass over a page, at any vector width.
//
// A batch of vectors goes through the AES rounds together. Between two rounds, one vector of plaintext
// joins the CRC and one vector of the next batch's masks is made, so no execution unit waits for long.
#pragma once

#include "crypto/folded_crc.h"
#include "crypto/pass_steps.h"
#include "crypto/xts_masks.h"

namespace farseal::secure {

template <class Width, class Crc, size_t rounds, Direction direction>
class PassWith {
 public:
  // When opening, returns whether the trailer is valid. When sealing, writes the trailer and returns true.
  [[gnu::always_inline]] static bool run(const KeySchedule& schedule, Tweak tweak, const u8* from, u8* to) {
    const RoundKey* keys = sealing ? schedule.encrypt : schedule.decrypt;
    Masks masks;
    Crc crc;
    prefetch(from, to, 0, prefetch_bytes);
    masks.make_first_batch(
        cipher_block<rounds, Direction::seal>(schedule.tweak, OneLane::pair(tweak.page_id, tweak.version)));

    // Opening has no plaintext until a batch is done, so its CRC runs one batch behind.
    run_batch<batch_blocks, sealing>(keys, masks, crc, from, to, 0);
    size_t block = batch_blocks;
#pragma GCC unroll 1
    for (; block + batch_blocks < 64; block += batch_blocks)
      run_batch<batch_blocks>(keys, masks, crc, from, to, block);
#pragma GCC unroll 1
    for (; block + batch_blocks < 128; block += batch_blocks)
      run_batch<64>(keys, masks, crc, from, to, block);
#pragma GCC unroll 1
    for (; block + batch_blocks < page_blocks; block += batch_blocks)
      run_batch<128>(keys, masks, crc, from, to, block);
    run_batch<no_more_masks>(keys, masks, crc, from, to, block);

    const __m128i mask = masks.for_trailer();
    if constexpr (sealing) {
      OneLane::store(to + page_bytes, cipher_block<rounds, direction>(keys, crc.trailer(from) ^ mask) ^ mask);
      return true;
    } else {
      const __m128i found =
          cipher_block<rounds, direction>(keys, OneLane::load(from + page_bytes) ^ mask) ^ mask;
#pragma GCC unroll 8
      for (size_t i = 0; i < batch_vectors; ++i) {
        crc.add(i, Width::load(to + page_bytes - batch_bytes + i * sizeof(Vector)));
      }
      const __m128i difference = found ^ crc.trailer(to);
      return _mm_testz_si128(difference, difference) != 0;
    }
  }

 private:
  using Vector = typename Width::Vector;
  using Masks = XtsMasks<Width>;

  static constexpr bool sealing = direction == Direction::seal;
  static constexpr size_t no_more_masks = 0;
  static constexpr size_t batch_blocks = Masks::batch_blocks;
  static constexpr size_t batch_bytes = batch_blocks * aes_block_bytes;
  static_assert(batch_vectors < rounds && batch_vectors % Crc::sums == 0);

  template <size_t mask_distance, bool with_crc = true>
  [[gnu::always_inline]] static void run_batch(const RoundKey* keys, Masks& masks, Crc& crc, const u8* from,
                                               u8* to, size_t block) {
    const size_t offset = block * aes_block_bytes;
    if (offset + prefetch_bytes < page_bytes) prefetch(from, to, offset + prefetch_bytes, batch_bytes);

    // The only read of this part of a sealed page.
    Vector states[batch_vectors];
    Vector key = round_key<Width>(keys, 0);
#pragma GCC unroll 8
    for (size_t i = 0; i < batch_vectors; ++i) {
      states[i] = key ^ masks.at(block + i * Width::lanes);
      settle(states[i]);
      states[i] ^= Width::load(from + offset + i * sizeof(Vector));
    }

#pragma GCC unroll 14
    for (size_t round = 1; round < rounds; ++round) {
      key = round_key<Width>(keys, round);
#pragma GCC unroll 8
      for (Vector& state : states) {
        state = sealing ? Width::encrypt(state, key) : Width::decrypt(state, key);
        finish_round(state);
      }
      const size_t i = round - 1;
      if (i >= batch_vectors) continue;
      if constexpr (with_crc) {
        const u8* plain = sealing ? from + offset : to + offset - batch_bytes;
        crc.add(i, Width::load(plain + i * sizeof(Vector)));
      }
      if constexpr (mask_distance != no_more_masks) {
        masks.template make<mask_distance>(block + batch_blocks + i * Width::lanes);
      }
    }

    // The last AES round ends by XORing in its key, so the XTS mask is folded into that key.
    key = round_key<Width>(keys, rounds);
#pragma GCC unroll 8
    for (size_t i = 0; i < batch_vectors; ++i) {
      const Vector masked_key = key ^ masks.at(block + i * Width::lanes);
      Width::store(to + offset + i * sizeof(Vector), sealing ? Width::encrypt_last(states[i], masked_key)
                                                             : Width::decrypt_last(states[i], masked_key));
    }
  }
};

template <class Width, size_t rounds, Direction direction>
using FusedPass = PassWith<Width, FoldedCrc<Width>, rounds, direction>;

}  // namespace farseal::secure
