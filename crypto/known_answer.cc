#include "crypto/known_answer.h"

#include "base/spin_lock.h"
#include "crypto/cpu_engine.h"
#include "crypto/crc64.h"

namespace farseal::secure {
namespace {

// CRCs of OpenSSL's ciphertexts. The table-driven CRC that checks them uses no vector instruction, so
// a CPU or emulator that gets those wrong cannot hide it by being wrong in both directions.
constexpr u64 xts128_sealed_crc = 0x024899E4FE661E9D;
constexpr u64 xts256_sealed_crc = 0x5ED7C0041D7CA318;
constexpr u64 gcm128_sealed_crc = 0xA8B6A14BF53E45C8;
constexpr u64 gcm256_sealed_crc = 0x6BDF5CC067E544FC;

// Static, because a kernel stack has no room for two pages beside the engine's own frame.
struct Workspace {
  SpinLock lock;
  PageKey key;
  u8 page[page_bytes]{};
  u8 sealed[sealed_bytes]{};
};
constinit Workspace workspace;

void count_up(std::span<u8> bytes) {
  u8 next = 0;
  for (u8& byte : bytes) byte = next++;
}

bool counts_up(std::span<const u8> bytes) {
  u8 next = 0;
  for (const u8 byte : bytes) {
    if (byte != next++) return false;
  }
  return true;
}

bool gives_answer(CpuEngine& engine, Cipher cipher, size_t key_bytes, u64 sealed_crc) {
  const Locked locked(workspace.lock);
  auto& [lock, key, page, sealed] = workspace;
  known_page(page);
  if (!key.load({page, key_bytes}, cipher)) return false;  // The known keys count up as the page does.

  wipe(sealed, sizeof sealed);
  engine.seal(key, known_tweak(), page, sealed);
  if (crc64(sealed) != sealed_crc) return false;

  wipe(page, sizeof page);
  if (!engine.open(key, known_tweak(), sealed, page) || !counts_up(page)) return false;

  sealed[page_bytes / 2] ^= 1;
  return !engine.open(key, known_tweak(), sealed, page);
}

}  // namespace

void known_key(std::span<u8, xts128_key_bytes> key) { count_up(key); }
void known_page(u8* page) { count_up({page, page_bytes}); }
Tweak known_tweak() { return {.page_id = 0x1000, .version = 1}; }

bool is_known_sealed_page(const u8* sealed, Cipher cipher) {
  return crc64({sealed, sealed_bytes}) == (cipher == Cipher::aes_gcm ? gcm128_sealed_crc : xts128_sealed_crc);
}

bool passes_known_answer_test(CpuEngine& engine) {
  return gives_answer(engine, Cipher::xts_crc64, xts128_key_bytes, xts128_sealed_crc) &&
         gives_answer(engine, Cipher::xts_crc64, xts256_key_bytes, xts256_sealed_crc) &&
         gives_answer(engine, Cipher::aes_gcm, gcm128_key_bytes, gcm128_sealed_crc) &&
         gives_answer(engine, Cipher::aes_gcm, gcm256_key_bytes, gcm256_sealed_crc);
}

}  // namespace farseal::secure
