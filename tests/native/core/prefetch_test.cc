#include <gtest/gtest.h>

#include <random>
#include <set>

#include "dilos/prefetcher.h"

namespace farseal::test {
namespace {

using dilos::PrefetchPolicy;

constexpr i64 base = 1'000'000;
constexpr size_t widest = 32;

// Every page is remote until it is read or prefetched, and a prefetch arrives at once.
struct Reader {
  void read(i64 page) {
    unused.erase(page);
    if (!local.insert(page).second) return;
    ++misses;
    fetch(prefetcher.on_miss(policy, page, widest));
  }
  void fetch(const dilos::PrefetchPlan& plan) {
    for (i64 index = 0; index < plan.count; ++index) {
      if (local.insert(plan.first + index * plan.stride).second)
        unused.insert(plan.first + index * plan.stride);
    }
  }
  void walk(i64 first, i64 stride, i64 count) {
    for (i64 index = 0; index < count; ++index) read(first + index * stride);
  }

  PrefetchPolicy policy;
  dilos::Prefetcher prefetcher{};
  std::set<i64> local{};
  std::set<i64> unused{};
  size_t misses = 0;
};

TEST(Prefetcher, EveryPolicyFollowsAScanInEitherDirection) {
  for (const auto policy : {PrefetchPolicy::readahead, PrefetchPolicy::trend, PrefetchPolicy::automatic}) {
    for (const i64 stride : {1, -1}) {
      Reader reader{policy};
      reader.walk(base, stride, 3300);
      EXPECT_LE(reader.misses, 3300 / (widest + 1) + 8);
      EXPECT_LE(reader.unused.size(), widest);
    }
  }
}

TEST(Prefetcher, OnlyTheTrendFollowsAStride) {
  for (const i64 stride : {2, 7, -300}) {
    for (const auto policy : {PrefetchPolicy::readahead, PrefetchPolicy::trend, PrefetchPolicy::automatic}) {
      Reader reader{policy};
      reader.walk(base, stride, 1000);
      EXPECT_TRUE(policy == PrefetchPolicy::readahead ? reader.misses == 1000 : reader.misses < 45) << stride;
    }
  }
}

TEST(Prefetcher, AStreamSurvivesStrayMissesAndLocalPages) {
  std::mt19937_64 random(1);
  Reader reader{PrefetchPolicy::automatic};
  for (int count = 0; count < 2000; ++count) reader.local.insert(base + static_cast<i64>(random() % 10'000));
  for (i64 first = 0; first < 10'000; first += 50) {
    reader.walk(base + first, 1, 50);
    reader.read(100 * base + static_cast<i64>(random() % base));
  }
  EXPECT_LT(reader.misses, 200 + 500);
  EXPECT_LT(reader.unused.size(), 100);
}

TEST(Prefetcher, RandomReadsPrefetchNothing) {
  for (const auto policy : {PrefetchPolicy::readahead, PrefetchPolicy::trend, PrefetchPolicy::automatic}) {
    std::mt19937_64 random(1);
    Reader reader{policy};
    for (int count = 0; count < 10'000; ++count) reader.read(static_cast<i64>(random() % base));
    EXPECT_LE(reader.unused.size(), 4);
  }
}

TEST(Prefetcher, AutoGivesUpReadaheadThatEarnsNoHits) {
  const auto waste_on_records_of_two_pages = [](PrefetchPolicy policy) {
    std::mt19937_64 random(1);
    Reader reader{policy};
    for (int count = 0; count < 1000; ++count) reader.walk(static_cast<i64>(random() % (100 * base)), 1, 2);
    return reader.unused.size();
  };
  EXPECT_GE(waste_on_records_of_two_pages(PrefetchPolicy::readahead), 1900);
  EXPECT_LE(waste_on_records_of_two_pages(PrefetchPolicy::automatic), 10);
}

TEST(Prefetcher, AHintStartsAtFullWidthAndStopsAtItsEnd) {
  Reader reader{PrefetchPolicy::automatic};
  reader.fetch(reader.prefetcher.on_hint(base, 500, widest));
  EXPECT_EQ(reader.local.size(), 2 * widest);
  reader.walk(base, 1, 500);
  EXPECT_LE(reader.misses, 500 / widest);
  EXPECT_TRUE(reader.unused.empty());
}

}  // namespace
}  // namespace farseal::test
