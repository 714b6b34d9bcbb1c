// Everything that needs AES-NI or PCLMULQDQ, in the SSE encodings that Westmere has.
#include "crypto/fused_pass.h"
#include "crypto/gcm_pass.h"
#include "crypto/passes.h"

namespace farseal::secure {
namespace {

// Each 32-bit word becomes the sum of itself and the words before it.
__m128i running_sums(__m128i words) {
  words ^= OneLane::shift_up<4>(words);
  return words ^ OneLane::shift_up<8>(words);
}

// FIPS 197's key expansion, four words at a time.
void expand(const u8* key, size_t rounds, RoundKey* keys) {
  const size_t key_blocks = rounds == aes128_rounds ? 1 : 2;
  for (size_t i = 0; i < key_blocks; ++i) OneLane::store(&keys[i], OneLane::load(key + i * aes_block_bytes));
  int round_constant = 1;
  for (size_t i = key_blocks; i <= rounds; ++i) {
    // Word 2 is the previous key's last word through the S-box, and word 3 is that rotated.
    const __m128i substituted = _mm_aeskeygenassist_si128(OneLane::load(&keys[i - 1]), 0);
    __m128i addend = _mm_shuffle_epi32(substituted, _MM_SHUFFLE(2, 2, 2, 2));
    if (i % key_blocks == 0) {
      addend = _mm_shuffle_epi32(substituted, _MM_SHUFFLE(3, 3, 3, 3)) ^ _mm_set1_epi32(round_constant);
      constexpr int aes_polynomial = 0x11B;
      round_constant = (round_constant << 1) ^ ((round_constant >> 7) * aes_polynomial);
    }
    OneLane::store(&keys[i], running_sums(OneLane::load(&keys[i - key_blocks])) ^ addend);
  }
}

// The CRC for QEMU's emulation, where tables beat carry-less multiplication, which QEMU does a bit at a time.
// Table look-ups add no new kind of timing leak there, since QEMU's AES already uses tables.
struct TableCrc {
  static constexpr size_t sums = 1;

  void add(size_t /*index*/, __m128i /*data*/) {}
  __m128i trailer(const u8* page) const { return OneLane::pair(crc64({page, page_bytes}), 0); }
};

template <class Width, size_t rounds, Direction direction>
using EmulatedPass = PassWith<Width, TableCrc, rounds, direction>;

}  // namespace

void aesni_expand_xts_key(const u8* raw, size_t raw_bytes, KeySchedule& schedule) {
  const size_t rounds = raw_bytes == xts128_key_bytes ? aes128_rounds : aes256_rounds;
  expand(raw, rounds, schedule.encrypt);
  expand(raw + raw_bytes / 2, rounds, schedule.tweak);
  for (size_t i = 0; i <= rounds; ++i) {
    const __m128i key = OneLane::load(&schedule.encrypt[rounds - i]);
    OneLane::store(&schedule.decrypt[i], i == 0 || i == rounds ? key : _mm_aesimc_si128(key));
  }
  schedule.rounds = rounds;
  OneLane::clear_registers();
}

void aesni_expand_gcm_key(const u8* raw, size_t raw_bytes, KeySchedule& schedule) {
  schedule.rounds = raw_bytes == gcm128_key_bytes ? aes128_rounds : aes256_rounds;
  expand(raw, schedule.rounds, schedule.encrypt);
  const __m128i hash_key =
      to_polyval_key(schedule.rounds == aes128_rounds
                         ? cipher_block<aes128_rounds, Direction::seal>(schedule.encrypt, __m128i{})
                         : cipher_block<aes256_rounds, Direction::seal>(schedule.encrypt, __m128i{}));
  __m128i power = hash_key;
  for (size_t exponent = 1; exponent <= hash_key_powers; ++exponent) {
    OneLane::store(&schedule.hash_powers[hash_key_powers - exponent], power);
    power = hash_product(power, hash_key);
  }
  OneLane::clear_registers();
}

void aesni_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed) {
  run_pass<FusedPass, OneLane, Direction::seal>(schedule, tweak, page, sealed);
}

bool aesni_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page) {
  return run_pass<FusedPass, OneLane, Direction::open>(schedule, tweak, sealed, page);
}

void emulated_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed) {
  run_pass<EmulatedPass, OneLane, Direction::seal>(schedule, tweak, page, sealed);
}

bool emulated_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page) {
  return run_pass<EmulatedPass, OneLane, Direction::open>(schedule, tweak, sealed, page);
}

void aesni_gcm_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed) {
  run_pass<GcmPass, OneLane, Direction::seal>(schedule, tweak, page, sealed);
}

bool aesni_gcm_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page) {
  return run_pass<GcmPass, OneLane, Direction::open>(schedule, tweak, sealed, page);
}

u64 pclmulqdq_page_crc(const u8* page) {
  using Crc = FoldedCrc<OneLane>;
  Crc crc;
  for (size_t offset = 0; offset < page_bytes; offset += Crc::sums * sizeof(__m128i)) {
#pragma GCC unroll 4
    for (size_t i = 0; i < Crc::sums; ++i) crc.add(i, OneLane::load(page + offset + i * sizeof(__m128i)));
  }
  return _mm_cvtsi128_si64(crc.trailer(page));
}

}  // namespace farseal::secure
