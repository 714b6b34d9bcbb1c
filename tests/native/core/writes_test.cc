#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "crypto/crc64.h"
#include "tests/native/core/counted_machine.h"

namespace farseal::test {
namespace {

constexpr u64 pages = CountedMachine::far_pages;

// Leaves every page remote, and the pager expecting that a page which is read will be written.
void read_then_write_all(CountedMachine& machine) {
  machine.write_all_out();
  for (const u64 seed : {1, 2}) {
    for (const u64 page : shuffled_pages(seed)) {
      machine.read(page);
      machine.write(page);
    }
  }
  machine.pager->evict_all();
}

TEST(Writes, ReadThenWriteSoonFaultsOnce) {
  CountedMachine machine;
  read_then_write_all(machine);
  EXPECT_LT(machine.counters.write_faults.get(), 2 * pages / 20);
  for (u64 page = 0; page < pages; ++page) machine.read(page);
}

TEST(Writes, AWrongGuessCostsNoWriteBackAndIsNotKeptUp) {
  CountedMachine machine;
  read_then_write_all(machine);
  const u64 writebacks = machine.counters.writebacks.get();
  u64 spared = 0;
  for (const u64 seed : {3, 4, 5}) {
    spared = machine.counters.writebacks_spared.get();
    for (const u64 page : shuffled_pages(seed)) machine.read(page);
    machine.pager->evict_all();
  }
  EXPECT_EQ(machine.counters.writebacks.get(), writebacks);
  EXPECT_GT(spared, pages / 10);
  EXPECT_LT(machine.counters.writebacks_spared.get() - spared, pages / 10);
}

TEST(Writes, APageThatIsWrittenAndPutBackIsStillExpectedToBeWritten) {
  CountedMachine machine;
  machine.write_all_out();
  for (const u64 seed : {1, 2, 3}) {
    for (const u64 page : shuffled_pages(seed)) {
      machine.read(page);
      machine.words(page, true);
    }
  }
  EXPECT_LT(machine.counters.write_faults.get(), machine.misses() / 16);
}

// The CRC is linear, so a program can change a page without changing its CRC.
TEST(Writes, AChangeThatKeepsTheCrcIsWrittenBack) {
  CountedMachine machine;
  read_then_write_all(machine);
  u64* words = machine.words(7, false);
  ASSERT_EQ(machine.pager->state_of(7), dilos::PageState::dirty);
  const std::span bytes(reinterpret_cast<const u8*>(words), page_bytes);
  const u64 crc = secure::crc64(bytes);
  const u64 crc_of_start = secure::crc64(bytes.first(page_bytes - 8));
  words[100] ^= 1;
  words[511] ^= crc_of_start ^ secure::crc64(bytes.first(page_bytes - 8));
  ASSERT_EQ(secure::crc64(bytes), crc);
  const std::vector<u8> changed(bytes.begin(), bytes.end());
  machine.pager->evict_all();
  EXPECT_EQ(std::memcmp(machine.words(7, false), changed.data(), page_bytes), 0);
}

TEST(Writes, LocalPagesThatAreWrittenInOrderFaultSeldom) {
  for (const bool backwards : {false, true}) {
    CountedMachine machine;
    machine.write_all_out();
    for (u64 page = 0; page < 900; ++page) machine.read(page);
    for (u64 index = 0; index < 800; ++index) machine.write(backwards ? 899 - index : index);
    EXPECT_LT(machine.counters.write_faults.get(), 25);
    machine.pager->evict_all();
    EXPECT_EQ(machine.counters.writebacks.get(), pages + 800);
  }
}

TEST(Writes, NoPageOfAReadOnlyRegionIsWritable) {
  CountedMachine machine;
  read_then_write_all(machine);
  machine.pager->forbid(nullptr, "is read-only");
  machine.read(7);
  EXPECT_THROW(machine.write(7), Stopped);
}

TEST(Fills, NewMemoryIsFilledAheadAndWhatStaysZerosIsNeverSent) {
  for (const bool backwards : {false, true}) {
    CountedMachine machine;
    machine.zeros = {10, 4000};
    for (u64 index = 0; index < 3000; ++index) machine.write(backwards ? 3999 - index : 10 + index);
    EXPECT_LT(machine.counters.faults.get(), 3000 / 40);
    EXPECT_EQ(machine.pager->state_of(9), dilos::PageState::empty);
    EXPECT_EQ(machine.pager->state_of(4000), dilos::PageState::empty);
    machine.pager->evict_all();
    EXPECT_EQ(machine.counters.writebacks.get(), 3000);
    EXPECT_EQ(machine.counters.touched_bytes.get(), 3000 * page_bytes);
  }
}

TEST(Fills, SparseMemoryIsNotFilledAhead) {
  CountedMachine machine;
  machine.zeros = {0, pages};
  for (u64 page = 0; page < pages; page += 8) machine.write(page);
  EXPECT_EQ(machine.counters.zero_fills.get(), pages / 8);
}

TEST(PageMac, DependsOnEveryBitOfThePageAndOnTheKey) {
  for (const bool may_use_avx2 : {false, true}) {
    std::mt19937_64 random(1);
    secure::PageMac::Key key{};
    std::ranges::generate(key.words, std::ref(random));
    std::array<u8, page_bytes> page{};
    const secure::PageMac mac(key, may_use_avx2);
    std::set<secure::Block> tags{mac.tag(page.data())};
    for (size_t bit = 0; bit < 8 * page_bytes; ++bit) {
      page[bit / 8] = 1 << bit % 8;
      ASSERT_TRUE(tags.insert(mac.tag(page.data())).second) << bit;
      page[bit / 8] = 0;
    }
    for (u64& word : std::span(key.words).first(page_bytes / sizeof(u64) + 2)) {
      ++word;
      ASSERT_TRUE(tags.insert(mac.tag(page.data())).second);
    }
  }
}

}  // namespace
}  // namespace farseal::test
