// What an mkey does to bytes between memory and the wire. It shares no code with Farseal's engines.
#pragma once

#include <gcrypt.h>

#include <algorithm>
#include <utility>

#include "tests/native/verbs/fake/world.h"

namespace farseal::fake_rdma {

inline constexpr size_t crc_bytes = 8;

// XP10's polynomial, one bit at a time, low bit first.
inline u64 advance_crc(u64 state, std::span<const u8> bytes) {
  constexpr u64 reflected_polynomial = 0x9A6C9329AC4BC9B5;
  for (const u8 byte : bytes) {
    state ^= byte;
    for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ (reflected_polynomial * (state & 1));
  }
  return state;
}

// Adds a CRC after each whole block, or checks and removes it. An unfinished block has none, and stays in the
// register until the seed is reloaded. Returns false if a CRC was bad.
inline bool apply_signature(const Signature& signature, Flaw flaw, bool sending, u64& crc_register,
                            Bytes& stream) {
  Bytes result;
  bool intact = true;
  for (std::span<const u8> rest = stream; !rest.empty();) {
    const std::span<const u8> block = rest.first(std::min(rest.size(), signature.block_bytes));
    rest = rest.subspan(block.size());
    crc_register = advance_crc(crc_register, block);
    const bool finished = block.size() == signature.block_bytes;
    if (finished || sending || flaw != Flaw::drops_pad)
      result.insert(result.end(), block.begin(), block.end());
    if (!finished) break;

    const u64 crc = ~std::exchange(crc_register, signature.seed);
    for (size_t index = 0; index < crc_bytes; ++index) {
      const auto byte = static_cast<u8>(crc >> 8 * (flaw == Flaw::crc_high_byte_first ? 7 - index : index));
      if (sending) {
        result.push_back(byte);
      } else if ((signature.check_mask & 0x80 >> index) != 0 && rest[index] != byte) {
        intact = false;
      }
    }
    if (!sending) rest = rest.subspan(crc_bytes);
  }
  stream = std::move(result);
  return intact || flaw == Flaw::misses_bad_crc;
}

// The rule in the notes of mlx5dv_wr_set_mkey_crypto(3).
inline bool is_valid_job(size_t bytes, size_t unit_bytes) {
  return bytes % unit_bytes == 0 || (bytes % 16 == 0 && bytes % unit_bytes <= unit_bytes - 16);
}

inline void apply_cipher(const Cipher& cipher, const Bytes& key, Flaw flaw, bool sending, Bytes& stream) {
  std::array<u8, 16> tweak = cipher.tweak;
  if (flaw == Flaw::reversed_tweak) std::ranges::reverse(tweak);
  if (flaw == Flaw::short_tweak) {
    for (const size_t first : {4, 12}) std::fill_n(&tweak[first], 4, 0);
  }

  gcry_cipher_hd_t handle = nullptr;
  gcry_error_t error = gcry_cipher_open(&handle, key.size() == 32 ? GCRY_CIPHER_AES128 : GCRY_CIPHER_AES256,
                                        GCRY_CIPHER_MODE_XTS, 0);
  if (error == 0) error = gcry_cipher_setkey(handle, key.data(), key.size());
  if (error == 0) error = gcry_cipher_setiv(handle, tweak.data(), tweak.size());
  // Each call is one data unit, after which libgcrypt adds 1 to the tweak, as the NIC does.
  const auto convert = sending == cipher.encrypts_on_send ? gcry_cipher_encrypt : gcry_cipher_decrypt;
  for (size_t at = 0; error == 0 && at < stream.size(); at += cipher.unit_bytes)
    error = convert(handle, &stream[at], std::min(cipher.unit_bytes, stream.size() - at), nullptr, 0);
  gcry_cipher_close(handle);
  if (error != 0) violation(std::string("libgcrypt refused: ") + gcry_strerror(error));
}

}  // namespace farseal::fake_rdma
