#include "crypto/cmac.h"

#include <wmmintrin.h>

#include <algorithm>
#include <bit>

#include "crypto/cpu_features.h"

namespace farseal::secure {
namespace {

// The S-box is computed, for eight bytes of a word at once, since a table's timing would give keys away.
constexpr u64 each_byte = 0x0101010101010101;
using Words = std::array<u64, 2>;

u64 times_x(u64 bytes) { return (bytes & each_byte * 0x7f) << 1 ^ (bytes >> 7 & each_byte) * 0x1b; }

u64 multiply(u64 a, u64 b) {
  u64 product = 0;
  for (int bit = 0; bit < 8; ++bit, a = times_x(a)) product ^= a & (b >> bit & each_byte) * 0xff;
  return product;
}

u64 rotate_bytes_left(u64 bytes, int bits) {
  const u64 low = each_byte * ((1U << bits) - 1);
  return (bytes << bits & ~low) | (bytes >> (8 - bits) & low);
}

u64 substitute(u64 bytes) {
  u64 power = bytes;  // the inverse is the 254th power
  for (int step = 0; step < 6; ++step) power = multiply(multiply(power, power), bytes);
  const u64 inverse = multiply(power, power);
  u64 result = inverse ^ each_byte * 0x63;
  for (int bits = 1; bits <= 4; ++bits) result ^= rotate_bytes_left(inverse, bits);
  return result;
}

// The 64-bit word holds two columns of the AES state.
u64 mix_columns(u64 columns) {
  const auto next_row = [](u64 word) {
    return (word >> 8 & 0x00ffffff00ffffff) | (word << 24 & 0xff000000ff000000);
  };
  const u64 second = next_row(columns);
  const u64 third = next_row(second);
  return times_x(columns ^ second) ^ second ^ third ^ next_row(third);
}

Block on_words(const Block& block, u64 (*change)(u64)) {
  const auto words = std::bit_cast<Words>(block);
  return std::bit_cast<Block>(Words{change(words[0]), change(words[1])});
}

Block shift_rows(const Block& block) {
  Block shifted{};
  for (size_t index = 0; index < block.size(); ++index) shifted[index] = block[index * 5 % 16];
  return shifted;
}

void add(Block& block, std::span<const u8> bytes) {
  for (size_t index = 0; index < bytes.size(); ++index) block[index] ^= bytes[index];
}

Block doubled(const Block& block) {
  Block result{};
  for (size_t index = 0; index < 15; ++index) result[index] = block[index] << 1 | block[index + 1] >> 7;
  result[15] = block[15] << 1 ^ (block[0] >> 7) * 0x87;
  return result;
}

// CBC-MAC from the state `start`: XORs in each of the whole blocks in `blocks`, and encrypts after each. If
// `blocks` is empty, it encrypts `start` once.
[[gnu::target("aes")]] Block chain_with_aesni(const std::array<Block, 11>& keys, const Block& start,
                                              std::span<const u8> blocks) {
  const auto load = [](const u8* bytes) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)); };
  __m128i state = load(start.data());
  for (size_t offset = 0; offset == 0 || offset < blocks.size(); offset += sizeof(Block)) {
    if (!blocks.empty()) state ^= load(&blocks[offset]);
    state ^= load(keys[0].data());
    for (size_t round = 1; round < 10; ++round) state = _mm_aesenc_si128(state, load(keys[round].data()));
    state = _mm_aesenclast_si128(state, load(keys[10].data()));
  }
  return std::bit_cast<Block>(state);
}

}  // namespace

Cmac::Cmac(const Block& key, bool may_use_aesni)
    : uses_aesni_(may_use_aesni && secure::cpu_features().aesni) {
  round_keys_[0] = key;
  u64 round_constant = 1;
  for (size_t round = 1; round < round_keys_.size(); ++round, round_constant = times_x(round_constant)) {
    auto words = std::bit_cast<std::array<u32, 4>>(round_keys_[round - 1]);
    words[0] ^= static_cast<u32>(substitute(std::rotr(words[3], 8)) ^ round_constant);
    for (size_t index = 1; index < words.size(); ++index) words[index] ^= words[index - 1];
    round_keys_[round] = std::bit_cast<Block>(words);
    wipe(words.data(), sizeof(words));
  }
  whole_block_key_ = doubled(encrypt({}));
  padded_block_key_ = doubled(whole_block_key_);
}

Block Cmac::encrypt(Block block) const {
  if (uses_aesni_) return chain_with_aesni(round_keys_, block, {});
  add(block, round_keys_[0]);
  for (size_t round = 1; round < round_keys_.size(); ++round) {
    block = shift_rows(on_words(block, substitute));
    if (round + 1 < round_keys_.size()) block = on_words(block, mix_columns);
    add(block, round_keys_[round]);
  }
  return block;
}

Block Cmac::tag(std::span<const u8> message) const {
  Block state{};
  if (uses_aesni_ && message.size() > state.size()) {
    const size_t all_but_last = round_down(message.size() - 1, state.size());
    state = chain_with_aesni(round_keys_, state, message.first(all_but_last));
    message = message.subspan(all_but_last);
  }
  for (; message.size() > state.size(); message = message.subspan(state.size())) {
    add(state, message.first(state.size()));
    state = encrypt(state);
  }
  add(state, message);
  if (message.size() < state.size()) state[message.size()] ^= 0x80;
  add(state, message.size() == state.size() ? whole_block_key_ : padded_block_key_);
  return encrypt(state);
}

bool same_tag(const Block& a, const Block& b) {
  const auto first = std::bit_cast<Words>(a);
  const auto second = std::bit_cast<Words>(b);
  u64 difference = (first[0] ^ second[0]) | (first[1] ^ second[1]);
  asm("" : "+r"(difference));  // or the compiler may compare the halves one after the other
  return difference == 0;
}

}  // namespace farseal::secure
