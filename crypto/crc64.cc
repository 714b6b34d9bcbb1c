#include "crypto/crc64.h"

#include "crypto/cpu_features.h"
#include "crypto/passes.h"

namespace farseal::secure {
namespace {

// followed_by[n][byte] is what `byte` adds to the CRC's remainder when n more bytes follow it.
struct ByteTables {
  u64 followed_by[sizeof(u64)][256];
};

constexpr ByteTables make_tables() {
  ByteTables tables{};
  for (u64 byte = 0; byte < 256; ++byte) {
    u64 remainder = byte;
    for (auto& table : tables.followed_by) {
      remainder = crc_math::times_x_to_the(8, remainder);
      table[byte] = remainder;
    }
  }
  return tables;
}

constexpr ByteTables byte_tables = make_tables();

}  // namespace

u64 crc64(std::span<const u8> bytes) {
  u64 remainder = ~u64{0};
  for (; bytes.size() >= sizeof(u64); bytes = bytes.subspan(sizeof(u64))) {
    u64 word = 0;
    __builtin_memcpy(&word, bytes.data(), sizeof word);
    word ^= remainder;
    remainder = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < sizeof word; ++i)
      remainder ^= byte_tables.followed_by[7 - i][(word >> 8 * i) & 0xFF];
  }
  for (const u8 byte : bytes)
    remainder = (remainder >> 8) ^ byte_tables.followed_by[0][(remainder ^ byte) & 0xFF];
  return ~remainder;
}

u64 page_crc64(const u8* page) {
  const CpuFeatures cpu = cpu_features();
  return cpu.pclmulqdq && cpu.sse41 ? pclmulqdq_page_crc(page) : crc64({page, page_bytes});
}

}  // namespace farseal::secure
