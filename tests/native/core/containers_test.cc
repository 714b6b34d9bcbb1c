// The hand-made containers, against the standard ones.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "base/sparse_array.h"
#include "tests/native/core/test_rig.h"
#include "unikernel/memory/region_list.h"

namespace farseal::test {
namespace {

TEST(SparseArray, ReleasedNodesComeBackEmptyAndNeighboursStay) {
  TestRig rig(page_bytes);
  SparseArray<u64, 35> array(rig);
  for (u64 index = 0; index < 2048; ++index) array[index] = index + 1;
  const u64* released = &array[1024];
  array.release(100, 1600);
  EXPECT_EQ(array[511], 512);
  EXPECT_EQ(array[1536], 1537);
  EXPECT_EQ(array.find(512), nullptr);
  EXPECT_EQ(&array[4096], released);
  for (u64 index = 4096; index < 5120; ++index) ASSERT_EQ(array[index], 0);
}

RC_GTEST_PROP(SparseArray, VisitsWhatWasStoredInARange, (u64 seed)) {
  using Array = SparseArray<u64, 35>;
  TestRig rig(page_bytes);
  Array array(rig);
  std::mt19937_64 random(seed);
  const auto any_index = [&] { return random() % Array::size >> random() % 35; };
  std::map<u64, u64> stored;
  for (int count = 0; count < 30; ++count) {
    const u64 index = any_index();
    array[index] = stored[index] = random() | 1;
  }
  const u64 first = any_index();
  const u64 end = first + random() % (Array::size - first + 1);
  std::map<u64, u64> visited;
  array.for_each_present(first, end, [&](u64 index, u64 value) {
    if (value != 0) visited[index] = value;
  });
  RC_ASSERT(visited == decltype(stored)(stored.lower_bound(first), stored.lower_bound(end)));
}

RC_GTEST_PROP(PacketRing, IsAQueueAcrossItsEndAndWhenFull, (u64 seed)) {
  const auto ring = std::make_unique<fabric::PacketRing>();
  std::mt19937_64 random(seed);
  std::deque<std::vector<u8>> model;
  std::array<u8, fabric::max_packet_bytes> buffer{};
  for (int round = 0; round < 4; ++round) {
    while (true) {
      const std::vector<u8> packet(random() % (fabric::max_packet_bytes + 1), static_cast<u8>(random()));
      if (!ring->push(packet)) break;
      model.push_back(packet);
    }
    RC_ASSERT(model.size() >= 250U);
    for (size_t left = round == 3 ? model.size() : random() % model.size(); left > 0;
         --left, model.pop_front()) {
      const size_t size = ring->pop(buffer).value().size;
      RC_ASSERT(
          std::equal(buffer.begin(), buffer.begin() + size, model.front().begin(), model.front().end()));
    }
  }
  RC_ASSERT(!ring->pop(buffer));
}

RC_GTEST_PROP(RegionList, AgreesWithAnArrayOfProtections, (u64 seed)) {
  constexpr u64 size = 40;
  constexpr int unmapped = -1;
  std::array<kernel::Region, size + 4> storage;
  kernel::RegionList list(storage);
  std::vector<int> model(size, unmapped);
  std::mt19937_64 random(seed);
  for (int step = 0; step < 60; ++step) {
    const u64 start = random() % size;
    const u64 end = std::min(size, start + 1 + random() % 8);
    RC_ASSERT(list.covers(start, end) == (std::count(&model[start], model.data() + end, unmapped) == 0));
    const auto gap = std::search_n(model.rbegin(), model.rend(), static_cast<int>(end - start), unmapped);
    RC_ASSERT(list.find_gap(end - start, 0, size).value_or(size) ==
              (gap == model.rend() ? size : model.rend() - gap - (end - start)));

    const int protection = static_cast<int>(random() % 3) - 1;
    protection == unmapped ? list.erase(start, end) : list.assign({start, end, protection});
    std::fill(&model[start], model.data() + end, protection);
    size_t runs = 0;
    for (u64 address = 0; address < size; ++address) {
      const kernel::Region* found = list.find(address);
      RC_ASSERT((found != nullptr ? found->protection : unmapped) == model[address]);
      runs += model[address] != unmapped && (address == 0 || model[address - 1] != model[address]) ? 1 : 0;
    }
    RC_ASSERT(list.all().size() == runs);
  }
}

TEST(Text, IsCutOffAtItsCapacity) {
  EXPECT_EQ(Text("a", -12, " ", ~u64{0}, " ", Hex{255}).view(), "a-12 18446744073709551615 0xff");
  EXPECT_STREQ(BoundedText<4>("abc", 123).c_str(), "abc");
}

}  // namespace
}  // namespace farseal::test
