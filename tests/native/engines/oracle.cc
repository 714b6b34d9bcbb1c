#include "tests/native/engines/oracle.h"

#include <gcrypt.h>

#include <numeric>
#include <random>
#include <stdexcept>

namespace farseal::secure::oracle {
namespace {

void append_low_byte_first(Bytes& bytes, u64 value, int count = 8) {
  for (int shift = 0; shift < 8 * count; shift += 8) bytes.push_back(static_cast<u8>(value >> shift));
}

void require(gcry_error_t error) {
  if (error != 0) throw std::runtime_error(gcry_strerror(error));
}

}  // namespace

Bytes seeded_bytes(size_t count, u64 seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(count);
  for (u8& byte : bytes) byte = static_cast<u8>(random());
  return bytes;
}

Bytes counting_bytes(size_t count) {
  Bytes bytes(count);
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

std::string sha256_hex(const Bytes& bytes) {
  gcry_check_version(nullptr);
  u8 digest[32];
  gcry_md_hash_buffer(GCRY_MD_SHA256, digest, bytes.data(), bytes.size());
  const std::string digits = "0123456789abcdef";
  std::string hex;
  for (const u8 byte : digest) hex += {digits[byte / 16], digits[byte % 16]};
  return hex;
}

u64 bitwise_crc64(const Bytes& bytes) {
  // The catalogue's unreflected polynomial, with the reflecting done to the input and the output.
  constexpr u64 polynomial = 0xAD93D23594C93659;
  u64 remainder = ~u64{0};
  for (const u8 byte : bytes) {
    for (int bit = 0; bit < 8; ++bit) {
      remainder = (remainder << 1) ^ (((remainder >> 63) ^ ((byte >> bit) & 1)) * polynomial);
    }
  }
  u64 reflected = 0;
  for (int bit = 0; bit < 64; ++bit) reflected |= ((remainder >> bit) & 1) << (63 - bit);
  return ~reflected;
}

Bytes seal_xts(const Bytes& key, Tweak tweak, const Bytes& page, u64 padding) {
  Bytes unit = page;
  append_low_byte_first(unit, bitwise_crc64(page));
  append_low_byte_first(unit, padding);
  Bytes iv;
  append_low_byte_first(iv, tweak.page_id);
  append_low_byte_first(iv, tweak.version);

  gcry_check_version(nullptr);
  gcry_cipher_hd_t cipher = nullptr;
  require(gcry_cipher_open(&cipher, key.size() == 32 ? GCRY_CIPHER_AES128 : GCRY_CIPHER_AES256,
                           GCRY_CIPHER_MODE_XTS, 0));
  require(gcry_cipher_setkey(cipher, key.data(), key.size()));
  require(gcry_cipher_setiv(cipher, iv.data(), iv.size()));
  require(gcry_cipher_encrypt(cipher, unit.data(), unit.size(), nullptr, 0));
  gcry_cipher_close(cipher);
  return unit;
}

Bytes seal_gcm(const Bytes& key, Tweak tweak, const Bytes& page) {
  Bytes nonce;
  append_low_byte_first(nonce, tweak.page_id, 5);
  append_low_byte_first(nonce, tweak.version, 7);
  Bytes associated;
  append_low_byte_first(associated, tweak.page_id);
  append_low_byte_first(associated, tweak.version);

  gcry_check_version(nullptr);
  gcry_cipher_hd_t cipher = nullptr;
  require(gcry_cipher_open(&cipher, key.size() == 16 ? GCRY_CIPHER_AES128 : GCRY_CIPHER_AES256,
                           GCRY_CIPHER_MODE_GCM, 0));
  require(gcry_cipher_setkey(cipher, key.data(), key.size()));
  require(gcry_cipher_setiv(cipher, nonce.data(), nonce.size()));
  require(gcry_cipher_authenticate(cipher, associated.data(), associated.size()));
  Bytes sealed(page.size() + 16);
  require(gcry_cipher_encrypt(cipher, sealed.data(), page.size(), page.data(), page.size()));
  require(gcry_cipher_gettag(cipher, &sealed[page.size()], 16));
  gcry_cipher_close(cipher);
  return sealed;
}

Bytes seal(Cipher cipher, const Bytes& key, Tweak tweak, const Bytes& page) {
  return cipher == Cipher::aes_gcm ? seal_gcm(key, tweak, page) : seal_xts(key, tweak, page);
}

}  // namespace farseal::secure::oracle
