// The farseal_remote calls, and the key-value store on them, against a real node.
#include <random>

#include "apps/kv/store.h"
#include "tests/native/chunks/node_fixture.h"

namespace farseal::test {
namespace {

using testing::HasSubstr;

class OnANode : public NodeFixture, public testing::WithParamInterface<const char*> {
 protected:
  OnANode() { options.allocation = GetParam(); }
};

INSTANTIATE_TEST_SUITE_P(Chunks, OnANode, testing::Values("onesided", "rpc"),
                         [](const auto& each) { return each.param; });

TEST_P(OnANode, BlocksOfAnySizeHoldWhatWasWrittenAnywhere) {
  const Remote remote = open(2 * page_bytes);
  std::mt19937 random;
  for (const size_t bytes : {1, 8191, 8192, 8193, 3'000'001}) {
    u64 block = 0;
    ASSERT_EQ(farseal_remote_allocate(remote.get(), bytes, &block), 0) << farseal_error();
    EXPECT_EQ(held_bytes(), round_up(bytes, 2 * page_bytes));
    std::vector<u8> model(bytes);
    for (int step = 0; step < 10; ++step) {
      const size_t offset = random() % bytes;
      const size_t length = random() % (bytes - offset + 1);
      std::generate_n(&model[offset], length, std::ref(random));
      ASSERT_EQ(farseal_remote_write(remote.get(), block, offset, &model[offset], length), 0)
          << farseal_error();
    }
    std::vector<u8> read(bytes, 1);
    ASSERT_EQ(farseal_remote_read(remote.get(), block, 0, read.data(), bytes), 0);
    EXPECT_TRUE(read == model);
    ASSERT_EQ(farseal_remote_free(remote.get(), block), 0);
  }
  EXPECT_EQ(held_bytes(), 0);
}

TEST_P(OnANode, BadCallsAreRefusedAndChangeNothing) {
  EXPECT_THAT(refusal(open(1000) ? 0 : -1), HasSubstr("multiple of 4096"));
  for (const char** option : {&options.crypto, &options.cipher}) {
    *option = "rot13";
    EXPECT_THAT(refusal(open(0) ? 0 : -1), HasSubstr("not 'rot13'"));
    *option = nullptr;
  }
  const Remote remote = open(0);
  u64 block = 0;
  std::array<char, 4> bytes{"abc"};
  EXPECT_THAT(refusal(farseal_remote_allocate(remote.get(), 0, &block)), HasSubstr("one byte"));
  EXPECT_THAT(refusal(farseal_remote_allocate(remote.get(), SIZE_MAX, &block)),
              HasSubstr("at most 16777216 chunks"));
  EXPECT_THAT(refusal(farseal_remote_allocate(remote.get(), pool_bytes + 1, &block)),
              HasSubstr(url + " is full"));
  ASSERT_EQ(farseal_remote_allocate(remote.get(), pool_bytes, &block), 0) << farseal_error();

  const std::array<farseal_access, 2> accesses{
      {{block, 0, bytes.data(), 4, 1}, {block, pool_bytes - 3, bytes.data(), 4, 1}}};
  EXPECT_THAT(refusal(farseal_remote_transfer(remote.get(), accesses.data(), 2)), HasSubstr("not within"));
  EXPECT_THAT(refusal(farseal_remote_read(remote.get(), block, ~u64{0}, bytes.data(), 2)),
              HasSubstr("not within"));
  EXPECT_THAT(refusal(farseal_remote_read(remote.get(), block, 0, nullptr, 1)), HasSubstr("NULL"));
  EXPECT_THAT(refusal(farseal_remote_free(nullptr, block)), HasSubstr("NULL"));
  ASSERT_EQ(farseal_remote_read(remote.get(), block, 0, bytes.data(), 4), 0);
  EXPECT_EQ(bytes[0], 0);
  ASSERT_EQ(farseal_remote_free(remote.get(), block), 0);
  EXPECT_THAT(refusal(farseal_remote_free(remote.get(), block)), HasSubstr("freed"));
}

TEST_P(OnANode, ALostNodeIsNamed) {
  options.timeout_ns = 500'000'000;
  const Remote remote = open(0);
  u64 block = 0;
  ASSERT_EQ(farseal_remote_allocate(remote.get(), 8, &block), 0) << farseal_error();
  node.reset();
  EXPECT_EQ(farseal_remote_write(remote.get(), block, 0, &block, 8), -1);
  EXPECT_THAT(farseal_error(), HasSubstr(url + " has been out of reach for 500 ms"));
}

// The sizes differ and the node is short, so memory keeps moving between tenants and between shelves.
TEST_P(OnANode, TenantsThatRaceSeeZerosAndThenOnlyTheirOwnBytes) {
  options.crypto = "none";  // or the zeros would not come from the node
  std::atomic<int> allocations{0};
  std::vector<std::jthread> tenants;
  for (u8 own = 1; own <= 6; ++own) {
    tenants.emplace_back([&, own] {
      const Remote remote = open(256 * kib << own % 2);
      std::mt19937 random(own);
      for (int step = 0; step < 25; ++step) {
        std::vector<u8> bytes(1 + random() % (6 * mib), own);
        std::vector<u8> read(bytes.size(), 0xff);
        u64 block = 0;
        if (farseal_remote_allocate(remote.get(), bytes.size(), &block) != 0) continue;
        ++allocations;
        const std::array<farseal_access, 2> swap{
            {{block, 0, read.data(), read.size(), 0}, {block, 0, bytes.data(), bytes.size(), 1}}};
        ASSERT_EQ(farseal_remote_transfer(remote.get(), swap.data(), 2), 0) << farseal_error();
        ASSERT_TRUE(read == std::vector<u8>(read.size()));
        ASSERT_EQ(farseal_remote_read(remote.get(), block, 0, read.data(), read.size()), 0);
        ASSERT_TRUE(read == bytes);
        ASSERT_EQ(farseal_remote_free(remote.get(), block), 0);
      }
    });
  }
  tenants.clear();
  EXPECT_GE(allocations, 10);
  EXPECT_EQ(held_bytes(), 0);
}

TEST_P(OnANode, TheStoreAgreesWithAMapThroughItsSplits) {
  kv::Store store(options, page_bytes);
  const u64 one_subtable = store.remote_bytes();
  std::map<std::string, std::string> model;
  std::mt19937 random;
  for (int step = 0; step < 12'000; ++step) {
    const std::string key = std::to_string(random() % 8000);
    if (random() % 4 != 0) {
      store.put(key, model[key] =
                         std::string(random() % (step % 500 == 0 ? 100'000 : 300), static_cast<char>(step)));
    } else {
      ASSERT_EQ(store.erase(key), model.erase(key) != 0);
    }
  }
  ASSERT_EQ(store.size(), model.size());
  EXPECT_EQ(store.get("absent"), std::nullopt);
  for (const auto& [key, value] : model) {
    ASSERT_EQ(store.get(key), value);
    ASSERT_TRUE(store.erase(key));
  }
  EXPECT_EQ(held_bytes(), store.remote_bytes());
  EXPECT_GE(held_bytes(), 4 * one_subtable);
  EXPECT_LE(held_bytes(), 8 * one_subtable);
}

TEST_P(OnANode, TheNodeCanNeitherReadNorRollBackNorHideARecord) {
  const auto failure = testing::ThrowsMessage<std::runtime_error>(HasSubstr("integrity"));
  kv::Store store(options, page_bytes);
  const std::span<u8> used = pool().first(64 * kib);
  store.put("neighbour", "which keeps the chunk");
  store.put("the secret key", "the first value");
  const std::vector<u8> old(used.begin(), used.end());
  store.put("the secret key", "the later value");
  store.put("the secret key", "the third value");
  const std::vector<u8> latest(used.begin(), used.end());
  EXPECT_EQ(std::string(used.begin(), used.end()).find("secret"), std::string::npos);

  const auto get = [&] { return store.get("the secret key"); };
  std::ranges::copy(old, used.begin());
  EXPECT_THAT(get, failure);
  std::copy_n(latest.begin(), 12 * kib, used.begin());  // the index is right, and the record is old
  EXPECT_THAT(get, failure);
  std::ranges::fill(used, 0);
  EXPECT_THAT(get, failure);
  std::ranges::copy(latest, used.begin());
  EXPECT_EQ(get(), "the third value");

  options.crypto = "none";
  EXPECT_THAT([&] { kv::Store(options, page_bytes); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("needs sealed blocks")));
}

TEST_P(OnANode, AFullStoreRefusesAndLosesNothing) {
  kv::Store store(options, page_bytes);
  const std::string large(mib - 100, 'x');
  const auto fill = [&] {
    for (int count = 0; count < 20; ++count) store.put(std::to_string(count), large);
  };
  EXPECT_THAT(fill, testing::ThrowsMessage<std::runtime_error>(HasSubstr("is full")));
  EXPECT_THAT([&] { store.put("0", large + large); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("together")));
  EXPECT_EQ(store.size(), 15);
  EXPECT_EQ(store.get("0"), large);
}

}  // namespace
}  // namespace farseal::test
