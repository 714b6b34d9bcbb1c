#include "dilos/resize.h"

#include <gmock/gmock.h>

#include "dilos/remote_reserve.h"
#include "tests/native/core/distant_host.h"

namespace farseal::test {
namespace {

using testing::HasSubstr;

constexpr u64 large_pages = 2048;

struct Resizable : AddressSpace {
  explicit Resizable(dilos::PagerSettings settings = {.route = {secure::Crypto::rnic}},
                     size_t pool_bytes = 32 * mib)
      : AddressSpace(settings, pool_bytes) {
    while (host.free_frames.size() < large_pages) host.free_frames.push_back(rig.allocate_dma(page_bytes));
  }

  std::string resize(u64 pages) {
    dilos::Resize resize(pager, pages * page_bytes);
    while (!resize.advance()) EXPECT_LE(counters.local_bytes.get(), counters.cap_bytes.get());
    return resize.refusal().c_str();
  }
  void check(size_t count) {
    for (PageNumber page = 0; page < count; ++page) ASSERT_EQ(read(base + page), page + 1);
  }
};

TEST(Resize, EveryPolicyUsesALargerCapAndKeepsToASmallerOne) {
  for (const dilos::NamedPolicy& policy : dilos::eviction_policies) {
    Resizable space({.route = {secure::Crypto::rnic}, .eviction = policy.make});
    space.fill(1500);
    EXPECT_EQ(space.resize(large_pages), "");
    space.check(1500);
    const u64 fetches = space.counters.fetches.get();
    space.check(1500);
    EXPECT_EQ(space.counters.fetches.get(), fetches) << policy.name;

    EXPECT_EQ(space.resize(100), "");
    EXPECT_EQ(space.counters.cap_bytes.get(), 100 * page_bytes);
    EXPECT_LE(space.host.mapped.size(), 100);
    space.check(1500);
    EXPECT_LE(space.host.mapped.size(), 100);
  }
}

TEST(Resize, AGrownPagerEvictsAndPrefetchesInLargeBatches) {
  Resizable space({.route = {secure::Crypto::rnic}, .prefetch = dilos::PrefetchPolicy::automatic});
  EXPECT_EQ(space.resize(large_pages), "");
  space.fill(2 * large_pages);
  space.pager.settle();
  EXPECT_EQ(space.counters.evictions.get(), space.counters.reclaim_batches.get() * dilos::max_batch);
  EXPECT_EQ(space.pager.concurrent_fault_limit(1), 32);
  const u64 faults = space.counters.faults.get();
  space.check(large_pages);
  EXPECT_LT(space.counters.faults.get() - faults, large_pages / 8);
}

TEST(Resize, IsRefusedIfTheNodeLacksRoom) {
  Resizable space({.route = {secure::Crypto::rnic}}, 2 * mib);
  EXPECT_EQ(space.resize(large_pages), "");
  space.fill(1000);
  EXPECT_THAT(space.resize(900),
              HasSubstr("need 3.9 MiB more on the memory nodes, which have room for 2 MiB"));
  EXPECT_EQ(space.resize(1200), "");
  EXPECT_THAT(space.resize(1), HasSubstr("between 256 KiB and 8192 GiB"));
  EXPECT_EQ(space.counters.cap_bytes.get(), 1200 * page_bytes);
  space.check(1000);
}

// On full nodes there would be no room for them.
TEST(Resize, ALargerCapPushesNoKeptPageOut) {
  dilos::Counters counters;
  for (u64 cap = local_pages, kept = 0; cap < 10'000; ++cap) {
    counters.cap_bytes.set(cap * page_bytes);
    ASSERT_EQ(dilos::pages_in_the_way(counters, kept), 0) << cap;
    kept = cap - dilos::working_pages(counters);
  }
}

TEST(Resize, PagesThatMustStayBringTheFirstCapBack) {
  Resizable space;
  EXPECT_EQ(space.resize(large_pages), "");
  space.fill(1000);
  space.rig.clock_step_ns = 100'000'000;  // so that patience soon runs out
  space.host.held_below = base + 500;
  for (const u64 pages : {400, 501}) {
    EXPECT_THAT(space.resize(pages), HasSubstr("about 2 MiB cannot be evicted"));
    EXPECT_EQ(space.counters.cap_bytes.get(), large_pages * page_bytes);
  }
  EXPECT_EQ(space.resize(600), "");
  space.check(1000);
}

}  // namespace
}  // namespace farseal::test
