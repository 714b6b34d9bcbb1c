#include "dilos/side_table.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "tests/native/core/test_rig.h"

namespace farseal::test {
namespace {

using dilos::PageEntry;
using dilos::PageNumber;
using dilos::PageState;
using dilos::SideTable;

// Clusters of every density, so that blocks get their pages while some entries are in use and others
// released.
RC_GTEST_PROP(SideTable, IsAnOrderedMapWhoseEntriesNeverMove, (u64 seed)) {
  TestRig rig(page_bytes);
  SideTable table(rig);
  std::mt19937_64 random(seed);
  std::map<PageNumber, PageEntry*> model;
  const std::array<PageNumber, 3> starts{0, random() % (SideTable::size / 2), SideTable::size - 1024};
  const auto any_page = [&] { return starts[random() % 3] + (random() % 1024 >> random() % 4); };
  for (int round = 0; round < 4; ++round) {
    for (u64 left = random() % 1500; left > 0; --left) {
      const PageNumber page = any_page();
      if (random() % 1000 == 0) table.expect_neighbours(page);
      PageEntry& entry = table[page];
      const auto [known, is_new] = model.try_emplace(page, &entry);
      RC_ASSERT(known->second == &entry && is_new == (entry.glance() == PageState::empty));
      entry.unlock(PageState::remote);
    }
    const auto [first, end] = std::minmax({any_page(), any_page()});
    std::vector<std::pair<PageNumber, PageEntry*>> visited;
    table.for_each_present(first, end, [&](PageNumber page, PageEntry& entry) {
      if (entry.state.exchange(PageState::empty) != PageState::empty) visited.emplace_back(page, &entry);
    });
    RC_ASSERT(visited == decltype(visited)(model.lower_bound(first), model.lower_bound(end)));
    table.release(first, end);
    model.erase(model.lower_bound(first), model.lower_bound(end));
    for (const auto& [page, entry] : model) RC_ASSERT(table.find(page) == entry);
  }
}

TEST(SideTable, TellsItsPlatformOfALongWalk) {
  for (const u64 stride : {1, 4096}) {
    TestRig rig(page_bytes);
    SideTable table(rig);
    for (u64 count = 0; count < 2560; ++count) table[count * stride].unlock(PageState::remote);
    table.for_each_present(0, SideTable::size, [](PageNumber /*page*/, const dilos::PageEntry& /*entry*/) {});
    EXPECT_EQ(rig.long_walk_notes, 10U) << stride;
  }
}

u64 bytes_per_page(u64 run, u64 stride) {
  constexpr u64 pages = 8192;
  TestRig rig(page_bytes);
  SideTable table(rig);
  for (u64 count = 0; count < pages; ++count)
    table[(u64{1} << 20) + count / run * stride + count % run].unlock(PageState::remote);
  return rig.tables.size() * page_bytes / pages;
}

// 5% of a page is 204 bytes, and the pager's other tables take 56.
TEST(SideTable, CostsLittleWhateverTheGaps) {
  for (const u64 run : {1, 2, 16, 95, 97, 112, 128, 200, 256, 300}) {
    for (const u64 stride : {2, 3, 16, 256, 300, 512, 2048, 1 << 18, 1 << 24}) {
      if (stride < run) continue;
      EXPECT_LE(bytes_per_page(run, stride), 148) << run << " pages in every " << stride;
    }
  }
  EXPECT_LE(bytes_per_page(1, 1), 20);
}

}  // namespace
}  // namespace farseal::test
