// The two pieces that stand in for FAISS's own, each against the plain version.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "apps/faiss/far_lists.h"
#include "apps/faiss/vector_block.h"

namespace farseal::apps {
namespace {

TEST(VectorBlock, GivesTheBitsOfAPlainSum) {
  std::mt19937 random(1);
  std::normal_distribution<float> component;
  for (const size_t dimension : {1, 7, 128, 500}) {
    for (const size_t count : {1, 9, 16, 20}) {
      std::vector<float> vectors(count * dimension);
      std::vector<float> point(dimension);
      for (float& value : vectors) value = component(random);
      for (float& value : point) value = component(random);

      const VectorBlock block(vectors, dimension);
      ASSERT_EQ(block.size(), std::min(count, VectorBlock::capacity));
      const VectorBlock::Distances distances = block.distances(Metric::l2, point.data());
      for (size_t vector = 0; vector < block.size(); ++vector) {
        float sum = 0;
        for (size_t at = 0; at < dimension; ++at) {
          const float difference = vectors[vector * dimension + at] - point[at];
          const volatile float square = difference * difference;  // rounded before it is added
          sum += square;
        }
        ASSERT_EQ(distances[vector], sum);
      }
    }
  }
}

TEST(FarLists, HoldWhatOrdinaryListsHoldAsTheyMoveAndArePagedOut) {
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.local_bytes = 256 * kib;
  const std::unique_ptr<farseal_pager, decltype(&farseal_close)> pager(farseal_open(&options), farseal_close);
  ASSERT_TRUE(pager) << farseal_error();

  constexpr size_t lists = 5;
  constexpr size_t vector_bytes = 132;  // not a multiple of an id's size
  FarLists far(pager.get(), lists, vector_bytes, 3);
  faiss::ArrayInvertedLists local(lists, vector_bytes);
  std::mt19937 random(2);
  for (int round = 0; round < 400; ++round) {
    const size_t list = random() % (lists - 1);  // the last stays empty
    std::vector<i64> ids(1 + random() % 50);
    std::vector<u8> codes(ids.size() * vector_bytes);
    std::ranges::generate(ids, std::ref(random));
    std::ranges::generate(codes, std::ref(random));
    ASSERT_EQ(far.add_entries(list, ids.size(), ids.data(), codes.data()),
              local.add_entries(list, ids.size(), ids.data(), codes.data()));
  }

  for (size_t list = 0; list < lists; ++list) {
    ASSERT_EQ(far.list_size(list), local.list_size(list));
    EXPECT_TRUE(std::equal(local.ids[list].begin(), local.ids[list].end(), far.get_ids(list)));
    EXPECT_TRUE(std::equal(local.codes[list].begin(), local.codes[list].end(), far.get_codes(list)));
  }
  u64 evictions = 0;
  ASSERT_EQ(farseal_counter(pager.get(), "evictions", &evictions), 0);
  EXPECT_GT(evictions, 0);
}

}  // namespace
}  // namespace farseal::apps
