#include "extensions/gateway/sm4.h"

#include <algorithm>
#include <bit>
#include <cstddef>

namespace farseal::gateway {
namespace {

using Words = std::array<WideWord, 4>;

// In GF(2^8), modulo x^8 + x^7 + x^6 + x^5 + x^4 + x^2 + 1.
uint8_t multiply(unsigned left, unsigned right) {
  unsigned product = 0;
  for (; right != 0; right >>= 1) {
    if (right & 1) product ^= left;
    left = (left << 1) ^ (left & 0x80 ? 0x1f5 : 0);
  }
  return product;
}

// The inverse in GF(2^8), computed as the 254th power, which maps zero to zero.
uint8_t invert(uint8_t value) {
  uint8_t inverse = 1;
  for (int bit = 1; bit < 8; ++bit) {
    value = multiply(value, value);
    inverse = multiply(inverse, value);
  }
  return inverse;
}

uint8_t affine(uint8_t x) {
  return x ^ std::rotl(x, 1) ^ std::rotl(x, 3) ^ std::rotl(x, 6) ^ std::rotl(x, 7) ^ 0xd3;
}

// The standard gives the S-box as a table; this is that table's algebraic form.
uint8_t sbox(uint8_t value) { return affine(invert(affine(value))); }

WideWord widen(uint32_t word) {
  WideWord wide = 0;
  for (int lane = 0; lane < 4; ++lane)
    wide |= WideWord{word >> (24 - 8 * lane) & 255} << (16 * lane + lane_shift);
  return wide;
}

uint8_t byte_of(WideWord word, size_t lane) { return word >> (16 * lane + lane_shift); }

CipherTables make_tables() {
  CipherTables tables{};
  for (int lane = 0; lane < 4; ++lane) {
    for (int value = 0; value < 256; ++value) {
      const uint32_t b = uint32_t{sbox(value)} << (24 - 8 * lane);
      tables.round[lane][value] =
          widen(b ^ std::rotl(b, 2) ^ std::rotl(b, 10) ^ std::rotl(b, 18) ^ std::rotl(b, 24));
      tables.key_round[lane][value] = widen(b ^ std::rotl(b, 13) ^ std::rotl(b, 23));
    }
  }
  constexpr uint32_t key_mask[] = {0xa3b1bac6, 0x56aa3350, 0x677d9197, 0xb27022dc};
  std::ranges::transform(key_mask, tables.key_mask, widen);
  for (unsigned round = 0; round < cipher_rounds; ++round) {
    uint32_t constant = 0;
    for (unsigned byte = 0; byte < 4; ++byte) constant = constant << 8 | 7 * (4 * round + byte) % 256;
    tables.key_constants[round] = widen(constant);
  }
  return tables;
}

void run_round(Words& state, const WideWord (&tables)[4][256], WideWord round_key) {
  const WideWord input = state[1] ^ state[2] ^ state[3] ^ round_key;
  WideWord word = state[0];
  for (size_t lane = 0; lane < 4; ++lane) word ^= tables[lane][byte_of(input, lane)];
  state = {state[1], state[2], state[3], word};
}

Words to_words(const Block& block) {
  Words words{};
  for (size_t i = 0; i < block.size(); ++i) words[i / 4] |= WideWord{block[i]} << (16 * (i % 4) + lane_shift);
  return words;
}

}  // namespace

const CipherTables& cipher_tables() {
  static const CipherTables tables = make_tables();
  return tables;
}

RoundKeys expand_key(const Block& key) {
  const CipherTables& tables = cipher_tables();
  Words state = to_words(key);
  for (size_t i = 0; i < state.size(); ++i) state[i] ^= tables.key_mask[i];
  RoundKeys round_keys{};
  for (int round = 0; round < cipher_rounds; ++round) {
    run_round(state, tables.key_round, tables.key_constants[round]);
    round_keys.words[round] = state[3];
  }
  return round_keys;
}

Block encrypt_block(const RoundKeys& round_keys, const Block& block) {
  Words state = to_words(block);
  for (const WideWord round_key : round_keys.words) run_round(state, cipher_tables().round, round_key);
  Block result{};
  for (size_t i = 0; i < result.size(); ++i) result[i] = byte_of(state[3 - i / 4], i % 4);
  return result;
}

}  // namespace farseal::gateway
