// Page format 1. Every engine makes these same bytes, so any engine opens any other's page.
//
//   tweak  = page id (8, low byte first) | write version (8, low byte first)
//
// xts-crc64:
//   plain  = page (4096) | CRC-64/NVME of page (8, low byte first) | 8 zero bytes
//   sealed = XTS-AES(key, tweak, plain), one data unit
//
// aes-gcm:
//   nonce  = page id (its low 5 bytes, low byte first) | write version (its low 7, likewise)
//   sealed = AES-GCM(key, nonce, page) (4096) | tag (16), with the tweak as associated data
#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::secure {

inline constexpr size_t trailer_bytes = 16;
inline constexpr size_t sealed_bytes = page_bytes + trailer_bytes;
// The size of a buffer for one sealed page, rounded up so that adjacent buffers share no cache line.
inline constexpr size_t staging_bytes = round_up(sealed_bytes, cache_line_bytes);

enum class Cipher : u8 { xts_crc64, aes_gcm };
inline constexpr std::array<const char*, 2> cipher_names{"xts-crc64", "aes-gcm"};

constexpr const char* name_of(Cipher cipher) { return cipher_names[static_cast<size_t>(cipher)]; }

// Both XTS keys hold the data key, then the tweak key.
inline constexpr size_t xts128_key_bytes = 32;
inline constexpr size_t xts256_key_bytes = 64;
inline constexpr size_t gcm128_key_bytes = 16;
inline constexpr size_t gcm256_key_bytes = 32;

constexpr size_t default_key_bytes(Cipher cipher) {
  return cipher == Cipher::aes_gcm ? gcm128_key_bytes : xts128_key_bytes;
}

// 2^42 AES blocks: a quarter of the 2^44 at which XTS's collision bound reaches 2^-40.
inline constexpr u64 default_seals_per_epoch = (u64{1} << 42) / (sealed_bytes / 16);

// A (key, tweak) pair must never seal two different contents.
struct Tweak {
  u64 page_id = 0;
  u64 version = 0;
};
static_assert(sizeof(Tweak) == 16, "a Tweak's memory is the XTS tweak, and GCM's associated data");

inline constexpr size_t nonce_page_id_bytes = 5;
inline constexpr size_t nonce_version_bytes = 7;

// GCM's nonce has room for only the low bytes of the page id and the version. A tweak with larger values
// would share its nonce with another tweak.
constexpr bool tweak_fits(Cipher cipher, Tweak tweak) {
  return cipher != Cipher::aes_gcm ||
         (tweak.page_id >> 8 * nonce_page_id_bytes == 0 && tweak.version >> 8 * nonce_version_bytes == 0);
}

}  // namespace farseal::secure
