// The pager on a host whose addresses cannot be dereferenced and whose flushes take time.
#include "dilos/pager.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <set>

#include "tests/native/core/test_rig.h"

namespace farseal::test {
namespace {

using dilos::Fault;
using dilos::Frame;
using dilos::PageNumber;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr size_t local_pages = dilos::smallest_local_bytes / page_bytes;
constexpr PageNumber base = 0x7000'0000'0;

class DistantHost final : public dilos::Host {
 public:
  struct Mapped {
    Frame frame;
    bool writable;
  };

  explicit DistantHost(Platform& platform) {
    for (size_t count = 0; count < local_pages; ++count)
      free_frames.push_back(platform.allocate_dma(page_bytes));
  }

  Frame take_frame() override {
    if (free_frames.empty()) throw std::logic_error("the pager broke its cap");
    const Frame frame = free_frames.back();
    free_frames.pop_back();
    return frame;
  }
  void release_frame(Frame frame) override {
    std::fill_n(frame.data, page_bytes, 0xee);
    free_frames.push_back(frame);
  }
  void install(PageNumber page, Frame frame, bool writing) override {
    if (!mapped.emplace(page, Mapped{frame, writing}).second) throw std::logic_error("installed twice");
  }
  void allow_writes(PageNumber page) override { mapped.at(page).writable = true; }
  bool take_accessed(PageNumber /*page*/) override { return false; }

  // The victims stay in use until the flush, as they would through another CPU's TLB.
  void detach(std::span<dilos::Victim> victims) override {
    detaching = victims;
    polls_until_flush = 5;
  }
  bool flushed() override {
    if (--polls_until_flush > 0) return false;
    for (dilos::Victim& victim : detaching) {
      victim.contents = mapped.extract(victim.page).mapped().frame;
      if (!victim.dirty) release_frame(victim.contents);
    }
    return true;
  }
  void drop(std::span<const PageNumber> pages) override {
    for (const PageNumber page : pages) release_frame(mapped.extract(page).mapped().frame);
  }

  std::map<PageNumber, Mapped> mapped;
  std::vector<Frame> free_frames;
  std::span<dilos::Victim> detaching;
  int polls_until_flush = 0;
};

struct AddressSpace {
  explicit AddressSpace(dilos::PagerSettings settings = {.route = {secure::Crypto::rnic}},
                        size_t pool_bytes = 8 * mib)
      : rig(pool_bytes), pager(rig, host, rig, with_cap(settings), counters) {}

  static dilos::PagerSettings with_cap(dilos::PagerSettings settings) {
    settings.local_bytes = dilos::smallest_local_bytes;
    return settings;
  }

  u64& word(PageNumber page, bool writing) {
    while (!host.mapped.contains(page) || (writing && !host.mapped.at(page).writable)) {
      Fault fault{.page = page, .writing = writing};
      if (!pager.begin(fault)) pager.busy_wait(fault);
    }
    return reinterpret_cast<u64*>(host.mapped.at(page).frame.data)[page_bytes / sizeof(u64) - 1];
  }
  u64 read(PageNumber page) { return word(page, false); }
  void write(PageNumber page, u64 value) { word(page, true) = value; }
  void fill(size_t count, u64 generation = 1) {
    for (PageNumber page = 0; page < count; ++page) write(base + page, page + generation);
  }

  TestRig rig;
  DistantHost host{rig};
  dilos::Counters counters;
  dilos::Pager pager;
};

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
    u64 advance(u64 page_id, u64& /*word*/) override { return ++versions[page_id]; }
    u64 expected(u64 page_id, const u64& /*word*/) override { return versions.at(page_id); }
    std::map<u64, u64> versions;
  } store;
  AddressSpace space({.route = {secure::Crypto::rnic}, .versions = &store});
  space.fill(4 * local_pages);
  EXPECT_EQ(space.read(base), 1);
  for (auto& [page_id, version] : store.versions) ++version;
  EXPECT_THAT([&] { space.read(base + 1); }, ThrowsMessage<Stopped>(HasSubstr("integrity")));
}

TEST(Pager, RenumberingMovesNoPage) {
  AddressSpace space;
  space.fill(4 * local_pages);
  for (PageNumber page = 0; page < 4 * local_pages; ++page) space.read(base + page);
  while (space.pager.tidy()) continue;
  const std::vector<u8> pool = space.rig.pool;
  const u64 fetches = space.counters.fetches.get();

  space.pager.renumber(base, 1000, 4 * local_pages);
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
  AddressSpace space({.route = {secure::Crypto::rnic}, .lanes = 2}, pages * secure::sealed_bytes);
  std::mt19937_64 random(seed);
  std::array<u64, pages> model{};
  for (int step = 0; step < 1500; ++step) {
    const size_t page = random() % pages;
    const u64 choice = random() % 100;
    if (choice < 2) {
      const size_t count = random() % std::min<size_t>(pages - page, 20);
      space.pager.discard(base + page, count);
      std::fill_n(&model[page], count, 0);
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
  for (const auto& chain : space.rig.queues[1].doorbells) {
    RC_ASSERT(chain[1].opcode == fabric::Opcode::write && tweaks.insert(chain[0].tweak).second);
  }
  RC_ASSERT(tweaks.size() == space.counters.writebacks.get() && !tweaks.empty());
  space.pager.discard(base, pages);
  RC_ASSERT(space.host.free_frames.size() == local_pages && space.counters.remote_bytes.get() == 0U);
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
  slots.release(first);
  EXPECT_EQ(slots.make_writable(first), first);
  slots.release(second);
  EXPECT_EQ(slots.used_bytes(), secure::sealed_bytes);
  EXPECT_EQ(slots.make_writable(dilos::no_slot), second);
}

}  // namespace
}  // namespace farseal::test
