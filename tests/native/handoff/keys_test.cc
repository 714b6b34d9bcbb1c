// What a hand-off does to keys, tweaks and sealed bytes. tests/test_handoff.py has what a program sees.
#include <gtest/gtest.h>

#include <future>
#include <random>

#include "bench/handoff/two_nodes.h"
#include "crypto/gcrypt/engine.h"
#include "memnode/daemon.h"

namespace farseal::test {
namespace {

using handoff::Mode;
using handoff::Region;
using Bytes = std::vector<u8>;

constexpr u64 pages = 600;

struct SealedPage {
  Bytes key;
  secure::Tweak tweak;
  Bytes bytes;
};

std::vector<SealedPage> sealed_pages(Region& region) {
  region.pager().evict_all();
  std::vector<SealedPage> found;
  std::vector<dilos::Slot> slots;
  region.for_each_sealed([&](u64, dilos::Slot slot, secure::Epoch epoch) {
    const std::span<const u8> key = region.pager().keys().key(epoch).raw();
    found.push_back({{key.begin(), key.end()}, region.forest().expected(slot), {}});
    slots.push_back(slot);
  });
  region.mover().read(slots, [&](size_t index, std::span<u8> bytes) {
    for (; !bytes.empty(); bytes = bytes.subspan(secure::sealed_bytes))
      found[index++].bytes.assign(bytes.data(), bytes.data() + secure::sealed_bytes);
  });
  return found;
}

// With any key that the region has.
size_t count_opened(Region& region, const std::vector<SealedPage>& sealed) {
  Bytes page(page_bytes);
  size_t opened = 0;
  for (secure::Epoch epoch = 0; epoch < fabric::max_keys; ++epoch) {
    const secure::PageKey& key = region.pager().keys().key(epoch);
    opened += std::ranges::count_if(sealed, [&](const SealedPage& each) {
      return key.loaded() &&
             secure::require_cpu_engine().open(key, each.tweak, each.bytes.data(), page.data());
    });
  }
  return opened;
}

class HandOff : public testing::TestWithParam<bool> {
 protected:
  farseal_options options() const {
    farseal_options own = FARSEAL_OPTIONS_INIT;
    own.memnodes = url.c_str();
    own.local_bytes = dilos::smallest_local_bytes;
    own.timeout_ns = bench::TwoNodes::patience_ns;
    return own;
  }

  std::unique_ptr<Region> filled() {
    std::unique_ptr<Region> region = nodes[0].create(pages * page_bytes);
    std::ranges::fill(region->bytes(), 1);
    return region;
  }

  std::unique_ptr<Region> pass(Region& region, size_t from, Mode mode) {
    std::unique_ptr<Region> arrived = nodes[1 - from].create(0);
    auto received = std::async(std::launch::async,
                               [&] { nodes[1 - from].receive(arrived, bench::TwoNodes::patience_ns); });
    nodes[from].send(region, nodes.destination(1 - from), mode, GetParam());
    received.get();
    return arrived;
  }

  memnode::Daemon node{{"tcp://127.0.0.1:0", 128 * mib}};
  std::string url = node.url();
  bench::TwoNodes nodes{options()};
};

INSTANTIATE_TEST_SUITE_P(Pages, HandOff, testing::Bool(),
                         [](const auto& each) { return each.param ? "shared" : "copied"; });

TEST_P(HandOff, CiphertextArrivesUntouchedAndTheSendersKeysAreWiped) {
  const auto region = filled();
  const std::vector<SealedPage> before = sealed_pages(*region);
  const auto arrived = pass(*region, 0, Mode::transfer);
  EXPECT_TRUE(std::ranges::equal(before, sealed_pages(*arrived), {}, &SealedPage::bytes, &SealedPage::bytes));
  EXPECT_EQ(count_opened(*arrived, before), pages);
  EXPECT_EQ(count_opened(*region, before), 0);
}

TEST_P(HandOff, TheReceiversKeysOpenNoLaterWriteAndNoOtherRegion) {
  const auto region = filled();
  const auto other = filled();
  const auto copy = pass(*region, 0, Mode::read_only_copy);
  EXPECT_EQ(count_opened(*copy, sealed_pages(*region)), pages);
  EXPECT_EQ(count_opened(*copy, sealed_pages(*other)), 0);
  // Downwards, since the pager takes a few more pages for written after a run that goes up.
  for (size_t page = 100; page-- > 0;) region->bytes()[page * page_bytes] = 2;
  EXPECT_EQ(count_opened(*copy, sealed_pages(*region)), pages - 100);
  EXPECT_EQ(std::ranges::count(copy->bytes(), 1), pages * page_bytes);
}

TEST_P(HandOff, NoKeyAndTweakSealTwoContentsOverManyOwners) {
  std::map<std::tuple<Bytes, u64, u64>, Bytes> seen;
  std::mt19937 random(1);
  Bytes model(pages * page_bytes, 1);
  auto region = filled();
  for (size_t turn = 0, home = 0; turn < 12; ++turn) {
    for (int write = 0; write < 200; ++write) {
      const size_t offset = random() % model.size();
      region->bytes()[offset] = model[offset] = static_cast<u8>(random());
    }
    for (const SealedPage& page : sealed_pages(*region)) {
      const auto found =
          seen.try_emplace({page.key, page.tweak.page_id, page.tweak.version}, page.bytes).first;
      ASSERT_TRUE(found->second == page.bytes);
    }
    const Mode mode = turn % 3 == 0 ? Mode::read_only_copy : Mode::transfer;
    auto arrived = pass(*region, home, mode);
    ASSERT_TRUE(std::ranges::equal(arrived->bytes(), model));
    if (mode == Mode::read_only_copy) continue;
    region = std::move(arrived);
    home = 1 - home;
  }
  EXPECT_GT(seen.size(), 3 * pages);
}

}  // namespace
}  // namespace farseal::test
