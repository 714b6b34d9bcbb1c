#include "crypto/page_key.h"

#include "crypto/cpu_features.h"
#include "crypto/passes.h"

namespace farseal::secure {
namespace {

// Compares the key's two halves in constant time.
bool halves_differ(std::span<const u8> raw) {
  const size_t half = raw.size() / 2;
  u8 difference = 0;
  for (size_t i = 0; i < half; ++i) difference |= raw[i] ^ raw[half + i];
  return difference != 0;
}

bool suits(Cipher cipher, std::span<const u8> raw) {
  switch (cipher) {
    case Cipher::xts_crc64:
      return (raw.size() == xts128_key_bytes || raw.size() == xts256_key_bytes) && halves_differ(raw);
    case Cipher::aes_gcm:
      return raw.size() == gcm128_key_bytes || raw.size() == gcm256_key_bytes;
  }
  return false;
}

}  // namespace

bool PageKey::load(std::span<const u8> raw, Cipher cipher) {
  wipe();
  if (!suits(cipher, raw)) return false;

  copy_secret(raw_, raw.data(), raw.size());
  raw_bytes_ = raw.size();
  cipher_ = cipher;
  const CpuFeatures cpu = cpu_features();
  const auto expand = cipher == Cipher::aes_gcm ? aesni_expand_gcm_key : aesni_expand_xts_key;
  if (cpu.aesni && cpu.pclmulqdq && cpu.sse41) expand(raw_, raw_bytes_, schedule_);
  return true;
}

void PageKey::wipe() { farseal::wipe(this, sizeof *this); }

}  // namespace farseal::secure
