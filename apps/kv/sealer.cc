#include "apps/kv/sealer.h"

#include "posix/error.h"

namespace farseal::kv {
namespace {

void check(gcry_error_t error) {
  if (error != 0) posix::fail("libgcrypt failed: ", gcry_strerror(error));
}

}  // namespace

Sealer::Sealer() {
  gcry_check_version(nullptr);
  gcry_cipher_hd_t cipher = nullptr;
  check(gcry_cipher_open(&cipher, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_GCM, 0));
  cipher_.reset(cipher);
  gcry_mac_hd_t mac = nullptr;
  check(gcry_mac_open(&mac, GCRY_MAC_CMAC_AES, 0, nullptr));
  mac_.reset(mac);

  std::array<u8, 32> keys{};
  gcry_randomize(keys.data(), keys.size(), GCRY_STRONG_RANDOM);
  const gcry_error_t error =
      gcry_cipher_setkey(cipher, keys.data(), 16) | gcry_mac_setkey(mac, &keys[16], 16);
  wipe(keys.data(), keys.size());
  check(error);
}

void Sealer::set_nonce(Version version) {
  const std::array<u64, 2> nonce{version, 0};
  check(gcry_cipher_setiv(cipher_.get(), nonce.data(), 12));
}

Version Sealer::seal(std::span<u8> bytes) {
  set_nonce(++last_version_);
  check(gcry_cipher_encrypt(cipher_.get(), bytes.data(), bytes.size() - tag_bytes, nullptr, 0));
  check(gcry_cipher_gettag(cipher_.get(), bytes.last(tag_bytes).data(), tag_bytes));
  return last_version_;
}

void Sealer::open(std::span<u8> bytes, Version version, const char* what) {
  set_nonce(version);
  check(gcry_cipher_decrypt(cipher_.get(), bytes.data(), bytes.size() - tag_bytes, nullptr, 0));
  if (gcry_cipher_checktag(cipher_.get(), bytes.last(tag_bytes).data(), tag_bytes) != 0)
    posix::fail(what,
                " failed its integrity check: the memory node returned altered, misplaced or stale bytes");
}

std::array<u64, 2> Sealer::hash(std::string_view key) {
  std::array<u64, 2> hash{};
  size_t bytes = sizeof(hash);
  check(gcry_mac_reset(mac_.get()));
  check(gcry_mac_write(mac_.get(), key.data(), key.size()));
  check(gcry_mac_read(mac_.get(), hash.data(), &bytes));
  return hash;
}

}  // namespace farseal::kv
