#include "crypto/page_key.h"

#include <gmock/gmock.h>

#include "tests/native/engines/oracle.h"

namespace farseal::secure {
namespace {

using oracle::Bytes;

static_assert(std::is_trivially_destructible_v<PageKey> && !std::is_copy_constructible_v<PageKey>);
static_assert((PageKey(), true), "a PageKey in a kernel static needs no constructor to run");
static_assert(sizeof(PageKey) < 1280, "a key ring holds many, in locked memory");

std::span<const u8> memory_of(const PageKey& key) { return {reinterpret_cast<const u8*>(&key), sizeof key}; }

TEST(PageKey, TakesOnly32Or64BytesForXts) {
  PageKey key;
  EXPECT_FALSE(key.loaded());
  for (size_t size = 0; size <= 128; ++size) {
    const Bytes raw = oracle::counting_bytes(size);
    const bool valid = size == 32 || size == 64;
    EXPECT_EQ(key.load(raw), valid) << size;
    EXPECT_EQ(key.loaded(), valid) << size;
    EXPECT_THAT(key.raw(), testing::ElementsAreArray(valid ? raw : Bytes{})) << size;
  }
}

TEST(PageKey, TakesOnly16Or32BytesForGcm) {
  PageKey key;
  for (size_t size = 0; size <= 128; ++size) {
    const Bytes raw(size, 7);  // Equal halves mean nothing to GCM.
    const bool valid = size == 16 || size == 32;
    EXPECT_EQ(key.load(raw, Cipher::aes_gcm), valid) << size;
    EXPECT_EQ(key.loaded(), valid) << size;
    EXPECT_THAT(key.raw(), testing::ElementsAreArray(valid ? raw : Bytes{})) << size;
  }
}

TEST(PageKey, HasTheCipherThatItWasLastLoadedFor) {
  const Bytes raw = oracle::counting_bytes(32);
  PageKey key;
  ASSERT_TRUE(key.load(raw, Cipher::aes_gcm));
  EXPECT_EQ(key.cipher(), Cipher::aes_gcm);
  ASSERT_TRUE(key.load(raw));
  EXPECT_EQ(key.cipher(), Cipher::xts_crc64);
  EXPECT_FALSE(key.load(raw, static_cast<Cipher>(2)));
}

TEST(PageKey, RefusesEqualHalvesForXts) {
  for (const size_t size : {xts128_key_bytes, xts256_key_bytes}) {
    Bytes raw(size);
    for (size_t i = 0; i < size; ++i) raw[i] = i % (size / 2);
    PageKey key;
    EXPECT_FALSE(key.load(raw));
    raw.back() ^= 1;
    EXPECT_TRUE(key.load(raw));
  }
}

TEST(PageKey, WipeLeavesOnlyZeros) {
  for (const Cipher cipher : {Cipher::xts_crc64, Cipher::aes_gcm}) {
    PageKey key;
    ASSERT_TRUE(key.load(oracle::seeded_bytes(2 * default_key_bytes(cipher), 1), cipher));
    key.wipe();
    EXPECT_FALSE(key.loaded());
    EXPECT_THAT(memory_of(key), testing::Each(0));
  }
}

TEST(PageKey, AShortKeyLeavesNothingOfALongOne) {
  const Bytes short_key = oracle::seeded_bytes(xts128_key_bytes, 2);
  PageKey reused;
  PageKey fresh;
  ASSERT_TRUE(reused.load(oracle::seeded_bytes(xts256_key_bytes, 1)) && reused.load(short_key));
  ASSERT_TRUE(fresh.load(short_key));
  EXPECT_TRUE(std::ranges::equal(memory_of(reused), memory_of(fresh)));
}

}  // namespace
}  // namespace farseal::secure
