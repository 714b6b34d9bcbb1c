#include "dilos/freshness/forest.h"

#include <gmock/gmock.h>

#include <numeric>

#include "tests/native/core/distant_host.h"

namespace farseal::test {
namespace {

using freshness::Forest;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr size_t pages = 16 * fabric::slots_per_extent;

// The smallest cache holds a third of its leaves.
struct Wood {
  explicit Wood(u32 depth, u16 highest_local = 0xffff)
      : rig(48 * mib),
        forest(rig, rig, {freshness::Freshness::tree, depth, freshness::smallest_cache_bytes, highest_local},
               ~u64{0} / 2, counters) {}

  std::span<u8> nodes() { return std::span(rig.pool).subspan(forest.room_for_pages(0)); }

  TestRig rig;
  dilos::Counters counters;
  Forest forest;
};

struct PagedWood : Wood {
  using Wood::Wood;

  u64& word(PageNumber page, bool writing) { return touch(host, pager, base + page, writing); }
  void fill(u64 generation) {
    for (PageNumber page = 0; page < pages; ++page) word(page, true) = page + generation;
    pager.evict_all();
  }
  void check(u64 generation) {
    for (PageNumber page = 0; page < pages; ++page) ASSERT_EQ(word(page, false), page + generation);
  }

  DistantHost host{rig};
  dilos::Pager pager{rig, host, rig,
                     AddressSpace::with_cap({.route = {secure::Crypto::rnic}, .versions = &forest}),
                     counters};
};

class AtDepth : public testing::TestWithParam<u32> {};
INSTANTIATE_TEST_SUITE_P(Forest, AtDepth, testing::Range(1U, freshness::deepest + 1));

TEST_P(AtDepth, CountersFollowAModelThroughOverflowsAndNeverRepeat) {
  Wood wood(GetParam(), 5);
  std::map<u32, u64> model;
  std::mt19937 random(GetParam());
  for (int step = 0; step < 30'000; ++step) {
    const u32 slot = 1 + random() % pages;
    ASSERT_EQ(wood.forest.expected(slot).version, model[slot]);
    std::optional<secure::Tweak> tweak = wood.forest.advance(slot, slot);
    if (!tweak) {
      const u64 first = round_down(slot - 1, fabric::slots_per_extent) + 1;
      const u64 last_version = model[slot];
      model.erase(model.lower_bound(first), model.lower_bound(first + fabric::slots_per_extent));
      model[slot] = last_version;
      wood.forest.renew(slot);
      tweak = wood.forest.advance(slot, slot);
    }
    ASSERT_GT(tweak.value_or(secure::Tweak{}).version, model[slot]);
    model[slot] = tweak.value_or(secure::Tweak{}).version;
  }
  EXPECT_GT(wood.counters.tree_overflows.get(), 10);
  EXPECT_GT(wood.counters.tree_fetches.get(), 10'000);
  EXPECT_LE(wood.counters.tree_cache_bytes.get(), freshness::smallest_cache_bytes);
}

TEST_P(AtDepth, APagerKeepsItsPagesWhileTheirCountersWearOut) {
  PagedWood wood(GetParam(), 2);
  wood.fill(1);
  std::vector<u64> model(pages);
  std::iota(model.begin(), model.end(), 1);
  std::mt19937 random(GetParam());
  for (int step = 0; step < 4000; ++step) {
    const PageNumber page = random() % (step % 2 == 0 ? pages : 3 * local_pages);
    ASSERT_EQ(wood.word(page, false), model[page]);
    wood.word(page, true) = model[page] = random();
  }
  // Twelve fills wear out more slots than the node has.
  for (u64 generation = 2; generation < 14; ++generation) wood.fill(generation);
  wood.check(13);
  EXPECT_GT(wood.counters.tree_overflows.get(), pages);
}

TEST_P(AtDepth, RollingBackPagesNodesOrBothIsCaught) {
  for (const auto& [of_pages, of_nodes, named] :
       {std::tuple{true, false, "the page at"}, {false, true, "counter trees"}, {true, true, "integrity"}}) {
    PagedWood wood(GetParam());
    wood.fill(1);
    wood.check(1);
    const std::vector<u8> old = wood.rig.pool;
    wood.fill(2);
    wood.check(2);
    const auto border = old.end() - std::ssize(wood.nodes());
    if (of_pages) std::copy(old.begin(), border, wood.rig.pool.begin());
    if (of_nodes) std::copy(border, old.end(), wood.nodes().begin());
    EXPECT_THAT([&] { wood.check(2); }, ThrowsMessage<Stopped>(HasSubstr(named)));
  }
}

TEST(Forest, AnyAlteredByteOfANodeAndANodeOutOfPlaceAreCaught) {
  for (size_t byte = 0; byte <= sizeof(freshness::StoredNode); byte += 8) {
    Wood wood(1);
    for (u32 slot = 1; slot <= pages; ++slot) ASSERT_TRUE(wood.forest.advance(slot, 0));
    u8* first = wood.nodes().data();
    if (byte < sizeof(freshness::StoredNode)) first[byte] ^= 1;
    if (byte == sizeof(freshness::StoredNode)) std::copy_n(first + byte, byte, first);
    EXPECT_THAT([&] { wood.forest.expected(1); },
                ThrowsMessage<Stopped>(HasSubstr("node 0 of the counter trees")));
  }
}

TEST(Forest, ASubtreeCoversTwoMebibytesUnderOneSmallRoot) {
  Wood wood(freshness::default_depth);
  for (u32 slot = 1; slot <= pages; ++slot) ASSERT_TRUE(wood.forest.advance(slot, 0));
  EXPECT_EQ(wood.counters.tree_root_bytes.get(), 8 * sizeof(u64));
}

TEST_P(AtDepth, AnImageCarriesTheCountersAndNothingAltered) {
  Wood sender(freshness::default_depth);
  for (u32 write = 0; write < 3 * pages / 2; ++write)
    ASSERT_TRUE(sender.forest.advance(1 + write % pages, 0));
  std::vector<freshness::StoredNode> image(
      freshness::Shape(GetParam()).nodes_for(16 * freshness::leaves_per_extent));
  const secure::Block key{1};
  sender.forest.make_image(GetParam(), key, image);

  Wood receiver(GetParam());
  EXPECT_FALSE(receiver.forest.take_image({2}, image));
  --image.back().node.local[0];
  EXPECT_FALSE(receiver.forest.take_image(key, image));
  ++image.back().node.local[0];
  ASSERT_TRUE(receiver.forest.take_image(key, image));
  for (u32 slot = 1; slot <= pages; ++slot)
    ASSERT_EQ(receiver.forest.expected(slot).version, slot <= pages / 2 ? 2 : 1);
}

}  // namespace
}  // namespace farseal::test
