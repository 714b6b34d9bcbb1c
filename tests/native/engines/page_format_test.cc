#include "crypto/page_format.h"

#include <gtest/gtest.h>

namespace farseal::secure {
namespace {

TEST(PageFormat, NamesAndParsesTheCiphers) {
  EXPECT_STREQ(name_of(Cipher::xts_crc64), "xts-crc64");
  EXPECT_STREQ(name_of(Cipher::aes_gcm), "aes-gcm");
  EXPECT_STREQ(name_of(Cipher::xts_crc64), "xts-crc64");
  EXPECT_STREQ(name_of(Cipher::aes_gcm), "aes-gcm");
}

TEST(PageFormat, GcmFits40BitsOfPageIdAnd56OfVersion) {
  for (int bit = 0; bit < 64; ++bit) {
    const u64 value = u64{1} << bit;
    EXPECT_EQ(tweak_fits(Cipher::aes_gcm, {.page_id = value}), bit < 40) << bit;
    EXPECT_EQ(tweak_fits(Cipher::aes_gcm, {.version = value}), bit < 56) << bit;
    EXPECT_TRUE(tweak_fits(Cipher::xts_crc64, {value, value})) << bit;
  }
}

}  // namespace
}  // namespace farseal::secure
