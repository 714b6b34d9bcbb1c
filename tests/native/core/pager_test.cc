#include "dilos/pager.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <set>

#include "tests/native/core/distant_host.h"

namespace farseal::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Pager, AFetchIsAStateMachineThatNeverBlocks) {
  AddressSpace space;
  space.fill(4 * local_pages);
  while (space.pager.tidy()) continue;
  space.rig.frozen = true;

  Fault first{.page = base};
  Fault second{.page = base};
  EXPECT_FALSE(space.pager.begin(first));
  EXPECT_EQ(space.counters.fetches.get(),
            0);  // the read is posted later, so that a unithread can switch first
  EXPECT_FALSE(space.pager.advance(first));
  EXPECT_FALSE(space.pager.begin(second) || space.pager.advance(second));
  space.pager.poll(0);
  EXPECT_FALSE(space.host.mapped.contains(base));

  space.rig.frozen = false;
  space.pager.poll(0);
  EXPECT_TRUE(space.pager.advance(first) && space.pager.advance(second));
  EXPECT_EQ(space.counters.fetches.get(), 1);
  EXPECT_EQ(space.read(base), 1);
}

TEST(Pager, ABadPageIsNeverInstalled) {
  AddressSpace space;
  space.fill(4 * local_pages);
  std::fill(space.rig.pool.begin(), space.rig.pool.end(), 0);
  EXPECT_THAT([&] { space.read(base); }, ThrowsMessage<Stopped>(HasSubstr("integrity")));
  EXPECT_FALSE(space.host.mapped.contains(base));
}

TEST(Pager, PrefetchesHaveTheirOwnQueuePairAndAreCheckedToo) {
  AddressSpace space({.route = {secure::Crypto::rnic}, .prefetch = dilos::PrefetchPolicy::automatic});
  space.fill(4 * local_pages);
  while (space.pager.tidy()) continue;
  space.pager.hint(0, base, 2);
  EXPECT_EQ(space.rig.queues.back().doorbells.size(), 2);
  while (space.pager.tidy()) continue;
  EXPECT_TRUE(space.host.mapped.contains(base + 1) && !space.host.mapped.contains(base + 2));
  EXPECT_EQ(space.read(base + 1), 2);
  EXPECT_EQ(space.counters.fetches.get(), 2);

  space.pager.hint(0, base + 50, 1);
  EXPECT_NE(space.read(base + 60), 0);
  const fabric::WorkRequest& demand = space.rig.queues[2].doorbells.back().back();
  EXPECT_EQ(demand.opcode, fabric::Opcode::read);

  std::fill(space.rig.pool.begin(), space.rig.pool.end(), 0);
  space.pager.hint(0, base + 100, 1);
  EXPECT_THAT(
      [&] {
        while (space.pager.tidy()) continue;
      },
      ThrowsMessage<Stopped>(HasSubstr("integrity")));
  EXPECT_FALSE(space.host.mapped.contains(base + 100));
}

TEST(Pager, AHintDoesNotWaitForWriteBacksToFreeFrames) {
  AddressSpace space({.route = {secure::Crypto::rnic}, .prefetch = dilos::PrefetchPolicy::automatic});
  space.fill(4 * local_pages);
  while (space.pager.tidy()) continue;
  space.rig.frozen = true;
  for (u64 page = base + 4 * local_pages; space.pager.free_pages() > 0; ++page) space.write(page, 1);
  space.pager.hint(0, base, 2);
  EXPECT_EQ(space.counters.prefetches.get(), 0);

  space.rig.frozen = false;
  while (space.pager.tidy()) continue;
  space.pager.hint(0, base, 2);
  EXPECT_EQ(space.counters.prefetches.get(), 2);
}

TEST(Pager, AVersionBeyondGcmsNonceIsAnError) {
  struct NearTheEnd final : secure::VersionStore {
    std::optional<secure::Tweak> advance(u32 slot, u32 /*previous*/) override {
      return secure::Tweak{slot, next++};
    }
    secure::Tweak expected(u32 slot) override { return {slot, next}; }
    u64 next = (u64{1} << 56) - 10;
  } store;
  AddressSpace space(
      {.route = {secure::Crypto::rnic}, .cipher = secure::Cipher::aes_gcm, .versions = &store});
  EXPECT_THAT([&] { space.fill(4 * local_pages); }, ThrowsMessage<Stopped>(HasSubstr("overflows")));
  EXPECT_EQ(space.counters.writebacks.get(), 10);
}

TEST(Pager, DemandReadsAndWriteBacksHaveTheirOwnQueuePairs) {
  AddressSpace space;
  space.fill(4 * local_pages);
  space.fill(4 * local_pages, 2);
  std::multiset<std::set<fabric::Opcode>> uses;
  for (const TestRig::Queue& queue : space.rig.queues) {
    std::set<fabric::Opcode> opcodes;
    for (const auto& chain : queue.doorbells) opcodes.insert(chain.back().opcode);
    uses.insert(opcodes);
  }
  EXPECT_EQ(uses.count({fabric::Opcode::read}), 1);
  EXPECT_EQ(uses.count({fabric::Opcode::write}), 1);
}

TEST(Pager, PagesOutliveTheirEpochAndOldKeysGoWithTheirPages) {
  AddressSpace space({.route = {secure::Crypto::rnic}, .seals_per_epoch = 50});
  for (u64 generation = 1; generation < 40; ++generation) {  // far more epochs than there are keys
    space.fill(4 * local_pages, generation);
    EXPECT_GT(space.pager.keys().live_epochs(), 2);
    for (PageNumber page = 0; page < 4 * local_pages; ++page)
      ASSERT_EQ(space.read(base + page), page + generation);
  }
  space.pager.discard(base, 4 * local_pages);
  EXPECT_EQ(space.pager.keys().live_epochs(), 1);
  EXPECT_EQ(space.counters.remote_bytes.get(), 0);
}

TEST(Pager, TheVersionStoreCanBeReplaced) {
  struct Elsewhere final : secure::VersionStore {
    std::optional<secure::Tweak> advance(u32 slot, u32 /*previous*/) override {
      return secure::Tweak{slot, ++versions[slot]};
    }
    secure::Tweak expected(u32 slot) override { return {slot, versions.at(slot)}; }
    std::map<u64, u64> versions;
  } store;
  AddressSpace space({.route = {secure::Crypto::rnic}, .versions = &store});
  space.fill(4 * local_pages);
  EXPECT_EQ(space.read(base), 1);
  for (auto& [slot, version] : store.versions) ++version;
  EXPECT_THAT([&] { space.read(base + 1); }, ThrowsMessage<Stopped>(HasSubstr("integrity")));
}

static_assert(!std::is_default_constructible_v<dilos::Exclusive>, "only a host's guard may be one");

TEST(Pager, NoPageIsPutWhereThereIsOneAlready) {
  AddressSpace space;
  space.fill(2);
  const auto is_refused = ThrowsMessage<Stopped>(HasSubstr("already has one"));
  EXPECT_THAT([&] { space.pager.adopt(space.only_thread, base, 1); }, is_refused);
  EXPECT_THAT([&] { space.pager.adopt_sealed(space.only_thread, base, 1, 1, 0, false); }, is_refused);
  EXPECT_THAT([&] { space.pager.duplicate(space.only_thread, base, base + 1, 1); }, is_refused);
  EXPECT_THAT([&] { space.pager.renumber(space.only_thread, base, base + 1, 1); }, is_refused);
}

TEST(Pager, APageInTransitIsCopiedOnlyAfterSettling) {
  AddressSpace space;
  space.fill(1);
  space.pager.evict_all();
  dilos::Fault fetch{.page = base};
  ASSERT_FALSE(space.pager.begin(fetch) || space.pager.advance(fetch));
  const auto is_refused = ThrowsMessage<Stopped>(HasSubstr("in transit"));
  EXPECT_THAT([&] { space.pager.duplicate(space.only_thread, base, 1000, 1); }, is_refused);
  EXPECT_THAT([&] { space.pager.share_sealed(space.only_thread, base, 1000, 1); }, is_refused);
  space.pager.settle();
  space.pager.share_sealed(space.only_thread, base, 1000, 1);
  EXPECT_EQ(space.read(1000), 1);
  EXPECT_THAT([&] { space.pager.adopt_sealed(space.only_thread, 2000, 9, 1, 0, false); },
              ThrowsMessage<Stopped>(HasSubstr("has written pages")));
}

TEST(Pager, RenumberingMovesNoPage) {
  AddressSpace space;
  space.fill(4 * local_pages);
  for (PageNumber page = 0; page < 4 * local_pages; ++page) space.read(base + page);
  while (space.pager.tidy()) continue;
  const std::vector<u8> pool = space.rig.pool;
  const u64 fetches = space.counters.fetches.get();

  space.pager.renumber(space.only_thread, base, 1000, 4 * local_pages);
  for (const auto& [page, mapping] : std::exchange(space.host.mapped, {}))
    space.host.mapped[page - base + 1000] = mapping;
  EXPECT_EQ(space.counters.fetches.get(), fetches);
  for (PageNumber page = 0; page < 4 * local_pages; ++page) {
    ASSERT_EQ(space.read(1000 + page), page + 1);
    ASSERT_EQ(space.read(base + page), 0);
  }
  EXPECT_EQ(space.rig.pool, pool);
}

RC_GTEST_PROP(Pager, AgreesWithAModelAndNeverReusesATweak, (u64 seed)) {
  constexpr size_t pages = 3 * local_pages;
  AddressSpace space({.route = {secure::Crypto::rnic}, .prefetch = dilos::PrefetchPolicy::trend, .lanes = 2},
                     pages * secure::sealed_bytes);
  std::mt19937_64 random(seed);
  std::array<u64, pages> model{};
  for (int step = 0; step < 1500; ++step) {
    const size_t page = random() % pages;
    const u64 choice = random() % 100;
    if (choice < 2) {
      const size_t count = random() % std::min<size_t>(pages - page, 20);
      space.pager.discard(base + page, count);
      std::fill_n(&model[page], count, 0);
    } else if (choice < 4) {
      space.pager.hint(0, base + page, 100);
      for (size_t next = page; next < std::min(pages, page + 12); ++next)
        RC_ASSERT(space.read(base + next) == model[next]);
    } else if (choice < 15) {  // a fault that somebody else is left waiting for
      Fault fault{.page = base + page, .writing = choice % 2 == 0, .lane = 1};
      if (!space.pager.begin(fault)) space.pager.advance(fault);
    } else if (choice < 60) {
      space.write(base + page, model[page] = random());
    } else {
      RC_ASSERT(space.read(base + page) == model[page]);
    }
  }

  std::set<std::array<u64, 2>> tweaks;
  for (const size_t reclaimer : {1, 2}) {
    for (const auto& chain : space.rig.queues[reclaimer].doorbells)
      RC_ASSERT(chain[1].opcode == fabric::Opcode::write && tweaks.insert(chain[0].tweak).second);
  }
  RC_ASSERT(tweaks.size() == space.counters.writebacks.get() && !tweaks.empty());
  space.pager.discard(base, pages);
  RC_ASSERT(space.host.free_frames.size() == local_pages && space.counters.remote_bytes.get() == 0U);
}

TEST(SlotTable, AnExtentIsGivenBackExactlyWhenItsLastSlotGoes) {
  constexpr u64 capacity = 4 * fabric::slots_per_extent + 1;
  TestRig rig(page_bytes);
  dilos::SlotTable slots(rig, capacity * secure::sealed_bytes);
  std::mt19937 random;
  std::vector<dilos::Slot> held;
  std::map<u64, std::set<dilos::Slot>> by_extent;
  const auto extent_of = [](dilos::Slot slot) {
    return round_down(dilos::SlotTable::remote_address(slot), fabric::extent_bytes);
  };
  for (int step = 0; step < 40'000; ++step) {
    const bool is_growing = step / 2500 % 2 == 0;
    if (held.empty() || random() % 5 < (is_growing ? 4 : 1)) {
      const dilos::Slot slot = slots.make_writable(dilos::no_slot);
      ASSERT_EQ(slot == dilos::no_slot, held.size() == capacity);
      if (slot == dilos::no_slot) continue;
      ASSERT_LE(slot, capacity);
      ASSERT_TRUE(by_extent[extent_of(held.emplace_back(slot))].insert(slot).second);
      continue;
    }
    std::swap(held[random() % held.size()], held.back());
    const u64 extent = extent_of(held.back());
    std::optional<u64> given_back;
    slots.release(held.back(), [&](u64 remote) { given_back = remote; });
    by_extent[extent].erase(held.back());
    held.pop_back();
    ASSERT_EQ(given_back, by_extent[extent].empty() ? std::optional(extent) : std::nullopt);
  }
}

TEST(SlotTable, ASharedSlotIsNeverOverwritten) {
  TestRig rig;
  dilos::SlotTable slots(rig, 2 * secure::sealed_bytes);
  const dilos::Slot first = slots.make_writable(dilos::no_slot);
  EXPECT_EQ(slots.make_writable(first), first);
  slots.retain(first);
  slots.retain(first);
  const dilos::Slot second = slots.make_writable(first);
  EXPECT_THAT(second, testing::AllOf(testing::Ne(first), testing::Ne(dilos::no_slot)));
  EXPECT_EQ(slots.make_writable(first), dilos::no_slot);  // still shared, and the node is full
  slots.release(first, [](u64 /*extent*/) {});
  EXPECT_EQ(slots.make_writable(first), first);
  slots.release(second, [](u64 /*extent*/) {});
  EXPECT_EQ(slots.used_bytes(), secure::sealed_bytes);
  EXPECT_EQ(slots.make_writable(dilos::no_slot), second);
}

}  // namespace
}  // namespace farseal::test
