// The software RNIC's windows and chains, on their own.
#include <gtest/gtest.h>

#include "memnode/rnic/chain.h"

namespace farseal::memnode::rnic {
namespace {

class Responder : public testing::Test {
 protected:
  static constexpr u32 key = 3 << 8 | 0x5a;

  std::array<u8, 1000> memory{};
  WindowTable windows{memory, 8};
  QueuePair own;
  QueuePair other;
  std::mutex tables;
  Chain chain{windows, tables};
};

TEST_F(Responder, AWindowAllowsOnlyItsBytesRightsTagAndQueuePair) {
  EXPECT_EQ(windows.locate(own, key, 100, 1, false), nullptr);
  ASSERT_TRUE(windows.bind(key, own, 100, 50, Rights::read));
  EXPECT_EQ(windows.locate(own, key, 100, 50, false), &memory[100]);
  EXPECT_EQ(windows.locate(own, key, 100, 50, true), nullptr);
  EXPECT_EQ(windows.locate(other, key, 100, 50, false), nullptr);
  for (const auto& [address, bytes] :
       std::vector<std::pair<u64, u64>>{{99, 1}, {100, 51}, {150, 1}, {~u64{0}, 102}, {101, ~u64{0}}})
    EXPECT_EQ(windows.locate(own, key, address, bytes, false), nullptr) << address;
  for (const u32 wrong : {key + 1, key + 256, key + 5 * 256, ~u32{0}})
    EXPECT_EQ(windows.locate(own, wrong, 100, 1, false), nullptr);
}

TEST_F(Responder, AWindowMustBeUnboundByItsQueuePairBeforeItIsBoundAgain) {
  EXPECT_FALSE(windows.unbind(key, nullptr));
  EXPECT_FALSE(windows.bind(key, own, 990, 11, Rights::read));
  ASSERT_TRUE(windows.bind(key, own, 0, 10, Rights::read_and_write));
  EXPECT_FALSE(windows.bind(key + 1, own, 0, 10, Rights::read));
  EXPECT_FALSE(windows.unbind(key, &other));
  EXPECT_FALSE(windows.unbind(key + 1, &own));
  EXPECT_TRUE(windows.unbind(key, &own));
  EXPECT_EQ(windows.locate(own, key, 0, 1, false), nullptr);
  EXPECT_TRUE(windows.bind(key + 1, other, 0, 10, Rights::read));
}

TEST_F(Responder, EarlierRequestsPatchLaterOnesAndAFailureFlushesTheRest) {
  std::array<u64, 3> addresses{10, 20, 995};
  u64 next = 0;
  u64 finished = 0;
  WorkRequest& receive = chain.post({.opcode = Opcode::receive, .bytes = 4});
  chain.post({.opcode = Opcode::wait});
  WorkRequest& count = chain.post({.opcode = Opcode::fetch_and_add, .region = Region::of(next), .addend = 1});
  WorkRequest& read = chain.post({.opcode = Opcode::read, .region = {Region::of(addresses).base, 8, 0, 3}});
  WorkRequest& bind = chain.post({.opcode = Opcode::bind, .bytes = 10, .queue_pair = &own});
  chain.post({.opcode = Opcode::fetch_and_add, .region = Region::of(finished), .addend = 1});
  receive.pieces = {{0, 4, &bind.key}};
  count.pieces = {{0, 8, &read.index}};
  read.pieces = {{0, 8, &bind.address}};

  EXPECT_EQ(chain.deliver(std::array<u8, 4>{7, 1}), nullptr);
  EXPECT_EQ(chain.deliver(std::array<u8, 4>{9, 2}), nullptr);
  EXPECT_EQ(windows.locate(own, 0x107, 10, 10, true), &memory[10]);
  EXPECT_EQ(windows.locate(own, 0x209, 20, 10, true), &memory[20]);
  EXPECT_EQ(chain.deliver(std::array<u8, 4>{1, 3}), &bind);
  EXPECT_EQ(chain.deliver(std::array<u8, 3>{}), &receive);
  EXPECT_EQ(next, 2);
  EXPECT_EQ(finished, 2);
  next = 3;  // NOLINT(clang-analyzer-deadcode.DeadStores): the chain reads it
  EXPECT_EQ(chain.deliver(std::array<u8, 4>{1, 3}), &read);
}

}  // namespace
}  // namespace farseal::memnode::rnic
