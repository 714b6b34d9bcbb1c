#include <gtest/gtest.h>

#include "tests/native/core/counted_machine.h"

namespace farseal::test {
namespace {

using dilos::PrefetchPolicy;

constexpr u64 pages = CountedMachine::far_pages;
constexpr std::array policies{PrefetchPolicy::readahead, PrefetchPolicy::trend, PrefetchPolicy::automatic};

struct Reader {
  explicit Reader(PrefetchPolicy policy = PrefetchPolicy::automatic) : machine(policy) {
    machine.write_all_out();
  }

  void walk(i64 first, i64 stride, i64 count) {
    for (i64 index = 0; index < count; ++index) machine.read(first + index * stride);
  }
  u64 misses() const { return machine.misses(); }
  u64 fetches() const { return machine.counters.fetches.get(); }

  CountedMachine machine;
  std::mt19937_64 random{1};
};

TEST(Prefetch, EveryPolicyFollowsAScanInEitherDirection) {
  for (const auto policy : policies) {
    for (const i64 stride : {1, -1}) {
      Reader reader(policy);
      reader.walk(stride == 1 ? 0 : pages - 1, stride, 4000);
      EXPECT_LE(reader.misses(), 4000 / 40);
      EXPECT_LE(reader.fetches(), 4000 + dilos::widest_prefetch_window);
      EXPECT_GT(reader.machine.counters.prefetches_used.get(), 3800);
      EXPECT_EQ(reader.machine.counters.prefetches_wasted.get(), 0);
    }
  }
}

TEST(Prefetch, ReadaheadAloneDoesNotFollowAStride) {
  for (const i64 stride : {2, 7, -5}) {
    for (const auto policy : policies) {
      Reader reader(policy);
      reader.walk(stride > 0 ? 0 : pages - 1, stride, 700);
      EXPECT_TRUE(policy == PrefetchPolicy::readahead ? reader.misses() == 700 : reader.misses() < 45)
          << stride << " " << reader.misses();
    }
  }
}

TEST(Prefetch, ManyStreamsAreFollowedAtOnceForwardsAndBackwards) {
  for (const u64 streams : {2, 3, 16}) {
    Reader reader;
    const u64 length = pages / streams;
    for (u64 index = 0; index < length; ++index) {
      for (u64 stream = 0; stream < streams; ++stream)
        reader.machine.read(stream * length + (stream % 2 == 0 ? index : length - 1 - index));
    }
    EXPECT_LT(reader.misses(), pages / 7) << streams;
    EXPECT_LT(reader.fetches(), pages * 11 / 10) << streams;
  }
}

TEST(Prefetch, AStreamSurvivesStrayMissesAndLocalPages) {
  Reader reader;
  for (int count = 0; count < 400; ++count) reader.machine.read(reader.random() % 3000);
  for (i64 first = 0; first < 3000; first += 50) {
    reader.walk(first, 1, 50);
    reader.machine.read(3100 + reader.random() % 2000);
  }
  EXPECT_LT(reader.misses(), 400 + 60 + 200);
}

TEST(Prefetch, AutoFollowsPointersThatAreChasedInTheSameOrderAgain) {
  for (const auto policy : {PrefetchPolicy::automatic, PrefetchPolicy::trend}) {
    Reader reader(policy);
    u64 before = 0;
    for (int lap = 0; lap < 6; ++lap) {
      before = reader.misses();
      for (const u64 page : shuffled_pages()) reader.machine.read(page);
    }
    const u64 misses = reader.misses() - before;
    EXPECT_TRUE(policy == PrefetchPolicy::automatic ? misses < pages / 2 : misses > pages * 3 / 4) << misses;
  }
}

TEST(Prefetch, RandomReadsPrefetchNextToNothing) {
  Reader reader;
  for (int count = 0; count < 20'000; ++count) reader.machine.read(reader.random() % pages);
  EXPECT_LT(reader.fetches(), reader.misses() * 102 / 100);
}

TEST(Prefetch, AutoFetchesNeighboursWhileThatPaysAndThenBacksOff) {
  Reader reader;
  const auto read_records = [&](u64 size, int count) {
    const std::pair before{reader.misses(), reader.fetches()};
    while (count-- > 0)
      reader.walk(static_cast<i64>(reader.random() % (pages - size)), 1, static_cast<i64>(size));
    return std::pair{reader.misses() - before.first, reader.fetches() - before.second};
  };
  read_records(4, 2000);
  const auto [record_misses, record_fetches] = read_records(4, 2000);
  EXPECT_LT(record_misses, record_fetches * 55 / 100);
  read_records(1, 8000);
  const auto [single_misses, single_fetches] = read_records(1, 4000);
  EXPECT_LT(single_fetches, single_misses * 105 / 100);
}

TEST(Prefetch, WhatLeavesUnusedCountsAsWasted) {
  Reader reader;
  reader.machine.pager->hint(0, 0, 100);
  reader.machine.pager->evict_all();
  EXPECT_EQ(reader.machine.counters.prefetches_wasted.get(), 100);
  EXPECT_EQ(reader.machine.counters.prefetches_used.get(), 0);
}

TEST(Prefetch, AHintStartsAtFullWidthAndStopsAtItsEnd) {
  Reader reader;
  reader.machine.pager->hint(0, 1000, 500);
  EXPECT_EQ(reader.fetches(), 2 * dilos::widest_prefetch_window);
  reader.machine.pager->settle();
  reader.walk(1000, 1, 500);
  EXPECT_LE(reader.misses(), 500 / dilos::widest_prefetch_window);
  EXPECT_EQ(reader.fetches(), 500);
}

TEST(Prefetch, PagesThatAreOffLimitsStayRemote) {
  Reader reader;
  reader.machine.off_limits = {500, 600};
  reader.walk(0, 1, 500);
  for (u64 page = 500; page < 600; ++page)
    EXPECT_EQ(reader.machine.pager->state_of(page), dilos::PageState::remote);
}

}  // namespace
}  // namespace farseal::test
