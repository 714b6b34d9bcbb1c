#include <gtest/gtest.h>

#include <cmath>
#include <list>
#include <set>

#include "tests/native/core/counted_machine.h"

namespace farseal::test {
namespace {

constexpr u64 cap = CountedMachine::local_pages;
constexpr u64 pages = CountedMachine::far_pages;

using Pattern = std::function<u64(u64 step, std::mt19937_64& random)>;

double misses_over_lru(const Pattern& pattern, u64 steps, bool has_accessed_bits) {
  CountedMachine machine(dilos::PrefetchPolicy::none, has_accessed_bits);
  machine.write_all_out();
  std::list<u64> recent;
  std::vector<std::list<u64>::iterator> places(pages, recent.end());
  u64 lru_misses = 0;
  std::mt19937_64 random(1);
  const std::vector<u64> scattered = shuffled_pages();
  for (u64 step = 0; step < steps; ++step) {
    const u64 page = scattered[pattern(step, random) % pages];
    machine.read(page);
    places[page] == recent.end() ? void(++lru_misses) : void(recent.erase(places[page]));
    places[page] = recent.insert(recent.begin(), page);
    if (recent.size() <= cap) continue;
    places[recent.back()] = recent.end();
    recent.pop_back();
  }
  return static_cast<double>(machine.misses()) / static_cast<double>(lru_misses);
}

class DefaultEviction : public testing::TestWithParam<bool> {};

TEST_P(DefaultEviction, MissesLessThanLruOnZipf) {
  const auto zipf = [](u64 /*step*/, std::mt19937_64& random) {
    return static_cast<u64>(std::pow(pages, std::ldexp(static_cast<double>(random() >> 11), -53)));
  };
  EXPECT_LT(misses_over_lru(zipf, 20 * pages, GetParam()), 1);
}

TEST_P(DefaultEviction, KeepsAHotTenthBesideAColdTrickle) {
  const auto hot = [](u64 step, std::mt19937_64& random) {
    return random() % (step % 10 == 0 ? pages : pages / 10);
  };
  EXPECT_LT(misses_over_lru(hot, 40 * pages, GetParam()), 1.1);
}

TEST_P(DefaultEviction, KeepsPartOfALoopThatIsLargerThanTheCap) {
  const auto loop = [](u64 step, std::mt19937_64& /*random*/) { return step % (cap * 5 / 4); };
  EXPECT_LT(misses_over_lru(loop, 30 * cap, GetParam()), GetParam() ? 0.8 : 0.6);
}

TEST_P(DefaultEviction, StopsProtectingWhenTheProgramKeepsMovingOn) {
  const auto window = [](u64 step, std::mt19937_64& random) { return step / 20 + random() % (cap / 2); };
  EXPECT_LT(misses_over_lru(window, 200 * cap, GetParam()), 1.1);
}

INSTANTIATE_TEST_SUITE_P(AccessedBits, DefaultEviction, testing::Bool());

// Random cells are busy, accessed, removed and kept, as a policy may find them.
TEST(EveryEvictionPolicy, FindsEachPageThatCanLeaveAndNoOther) {
  struct Cells final : dilos::Candidates {
    bool take_accessed(dilos::CellNumber cell) override { return accessed.erase(cell) != 0; }
    bool try_evict(dilos::CellNumber cell, u8 note) override {
      EXPECT_TRUE(used.contains(cell));
      notes[cell] = note;
      return !busy.contains(cell) && used.erase(cell) != 0;
    }
    std::set<dilos::CellNumber> used, busy, accessed;
    std::array<u8, 65> notes{};
  };
  for (const dilos::NamedPolicy& named : dilos::eviction_policies) {
    TestRig rig(page_bytes);
    dilos::EvictionPolicy& policy = named.make(rig, 64);
    Cells cells;
    std::mt19937 random;
    for (int round = 0; round < 2000; ++round) {
      cells.busy.clear();
      for (dilos::CellNumber cell = 1; cell <= 64; ++cell) {
        if (cells.used.insert(cell).second)
          policy.admit(
              cell, {static_cast<dilos::Admission::Cause>(random() % 4), cells.notes[cell], random() % 300});
        if (random() % 4 == 0) cells.accessed.insert(cell);
        if (random() % 20 == 0) {
          cells.used.erase(cell);
          policy.remove(cell);
        } else if (static_cast<int>(random() % 20) < round % 21) {
          cells.busy.insert(cell);
        }
      }
      const size_t before = cells.used.size();
      policy.choose(4, cells);
      ASSERT_EQ(before - cells.used.size(), std::min<size_t>(4, before - cells.busy.size())) << named.name;
    }
  }
}

}  // namespace
}  // namespace farseal::test
