#include "crypto/crc64.h"

#include <gtest/gtest.h>

#include "tests/native/engines/oracle.h"

namespace farseal::secure {
namespace {

using oracle::Bytes;

TEST(Crc64, GivesTheCataloguesCheckValue) {
  const Bytes digits{'1', '2', '3', '4', '5', '6', '7', '8', '9'};
  EXPECT_EQ(crc64(digits), 0xAE8B14860A799888);
  EXPECT_EQ(oracle::bitwise_crc64(digits), 0xAE8B14860A799888);
}

// From the NVM Command Set specification, as SPDK's tests quote it.
TEST(Crc64, GivesTheNvmeValuesForWholePages) {
  const Bytes rising = oracle::counting_bytes(page_bytes);
  const std::pair<Bytes, u64> published[] = {
      {Bytes(page_bytes, 0x00), 0x6482D367EB22B64E},
      {Bytes(page_bytes, 0xFF), 0xC0DDBA7302ECA3AC},
      {rising, 0x3E729F5F6750449C},
      {Bytes(rising.rbegin(), rising.rend()), 0x9A2DF64B8E9E517E},
  };
  for (const auto& [page, crc] : published) {
    EXPECT_EQ(crc64(page), crc);
    EXPECT_EQ(page_crc64(page.data()), crc);
    EXPECT_EQ(oracle::bitwise_crc64(page), crc);
  }
}

TEST(Crc64, AgreesWithTheOracleAtEveryShortLength) {
  for (size_t length = 0; length <= 100; ++length) {
    const Bytes bytes = oracle::seeded_bytes(length, length);
    EXPECT_EQ(crc64(bytes), oracle::bitwise_crc64(bytes)) << length << " bytes";
  }
}

}  // namespace
}  // namespace farseal::secure
