// The paper's three techniques, and the line of keys.
#include <gmock/gmock.h>

#include <set>

#include "secure_path/page_queue.h"
#include "tests/native/core/test_rig.h"

namespace farseal::test {
namespace {

using fabric::Opcode;
using secure::Crypto;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr u64 timeout_ns = 1'000'000'000;
constexpr size_t depth = 16;

class SecurePath : public testing::Test {
 protected:
  secure::PageTransfer transfer(u64 number, secure::Epoch epoch) {
    return {
        rig.allocate_dma(page_bytes), number * secure::sealed_bytes, {number, 100 + number}, epoch, number};
  }
  static secure::PageQueue::Finished finish(secure::PageQueue& queue) {
    while (true) {
      if (const auto finished = queue.finish_one()) return *finished;
    }
  }

  TestRig rig;
  secure::ControlQueue control{rig, rig, timeout_ns};
  secure::KeyRing keys{rig, control, {Crypto::rnic}, 1000};
  secure::PageQueue offloaded{rig, rig, keys, {Crypto::rnic}, depth, timeout_ns};
  TestRig::Queue& seen = rig.queues.back();
};

TEST_F(SecurePath, EachPageIsAnUnsignaledConfigureAndItsDataUnderOneDoorbell) {
  offloaded.write(transfer(3, keys.acquire_for_sealing()));
  ASSERT_EQ(seen.doorbells.size(), 1);
  ASSERT_EQ(seen.doorbells[0].size(), 2);
  const fabric::WorkRequest& configure = seen.doorbells[0][0];
  const fabric::WorkRequest& data = seen.doorbells[0][1];
  EXPECT_EQ(configure.opcode, Opcode::configure);
  EXPECT_FALSE(configure.signaled);
  EXPECT_THAT(configure.tweak, testing::ElementsAre(3, 103));
  EXPECT_EQ(data.opcode, Opcode::write);
  EXPECT_TRUE(data.signaled);
  EXPECT_EQ(data.context, configure.context);
  EXPECT_EQ(data.length, 4112);
}

TEST_F(SecurePath, EachTechniqueCanBeTakenAwayForMeasuring) {
  const auto doorbells_for_a_page = [&](secure::Techniques techniques) {
    secure::PageQueue queue(rig, rig, keys, {Crypto::rnic}, 1, timeout_ns, techniques);
    const secure::Epoch epoch = keys.acquire_for_sealing();
    queue.write(transfer(1, epoch));
    finish(queue);
    std::string shape;
    for (const auto& chain : rig.queues.back().doorbells) {
      for (const fabric::WorkRequest& request : chain) {
        shape += request.opcode == Opcode::write       ? "data"
                 : request.opcode == Opcode::configure ? "configure"
                                                       : "create";
        shape += request.signaled ? "! " : " ";
      }
      shape += "| ";
    }
    offloaded.read(transfer(1, epoch));
    return finish(offloaded).intact ? shape : "broken";
  };
  EXPECT_EQ(doorbells_for_a_page({}), "configure data! | ");
  EXPECT_EQ(doorbells_for_a_page({.batching = false}), "configure! | data! | ");
  EXPECT_EQ(doorbells_for_a_page({.unsignaled = false}), "configure! data! | ");
  EXPECT_EQ(doorbells_for_a_page({.pooling = false}), "create! | configure data! | ");
}

TEST_F(SecurePath, ContextsComeFromAPoolAndNoTwoRequestsInFlightShareOne) {
  EXPECT_EQ(seen.contexts_created, depth);
  for (int round = 0; round < 40; ++round) {
    std::set<fabric::ContextId> in_flight;
    for (u64 number = 0; offloaded.room() > 0; ++number) {
      offloaded.write(transfer(number, keys.acquire_for_sealing()));
      in_flight.insert(seen.doorbells.back()[1].context);
    }
    EXPECT_EQ(in_flight.size(), depth);
    while (!offloaded.idle()) finish(offloaded);
  }
  EXPECT_EQ(seen.contexts_created, depth);
}

TEST_F(SecurePath, TheCpuAndTheRnicOpenEachOthersPages) {
  secure::PageQueue on_cpu(rig, rig, keys,
                           secure::choose_route(Crypto::gcrypt, secure::gcrypt_engine, false).route, 1,
                           timeout_ns);
  for (u64 number = 0; number < 200; ++number) {
    secure::PageQueue& writer = number % 2 == 0 ? on_cpu : offloaded;
    secure::PageQueue& reader = number % 2 == 0 ? offloaded : on_cpu;
    const secure::PageTransfer out = transfer(number, keys.acquire_for_sealing());
    const secure::PageTransfer back = transfer(number, out.epoch);
    rig.fill_random({out.frame.data, page_bytes});
    writer.write(out);
    finish(writer);
    reader.read(back);
    ASSERT_TRUE(finish(reader).intact);
    ASSERT_TRUE(std::equal(out.frame.data, out.frame.data + page_bytes, back.frame.data));
    rig.pool[back.remote + rig.random() % secure::sealed_bytes] ^= 0x10;
    reader.read(back);
    ASSERT_FALSE(finish(reader).intact);
  }
}

TEST_F(SecurePath, AFailedTransferStopsTheProgram) {
  offloaded.read(transfer(1'000'000, keys.acquire_for_sealing()));
  EXPECT_THAT([&] { finish(offloaded); },
              ThrowsMessage<Stopped>(HasSubstr("test-node failed: remote access error")));
}

TEST_F(SecurePath, ASilentNodeStopsTheProgramAfterTheTimeout) {
  rig.frozen = true;
  offloaded.read(transfer(0, keys.acquire_for_sealing()));
  EXPECT_THAT([&] { finish(offloaded); },
              ThrowsMessage<Stopped>(HasSubstr("test-node has been silent for 1000 ms")));
  EXPECT_NEAR(rig.clock_ns, timeout_ns, 10 * rig.clock_step_ns);
}

TEST_F(SecurePath, TimeSpentStoppedIsNotSilence) {
  rig.frozen = true;
  offloaded.write(transfer(0, keys.acquire_for_sealing()));
  for (int poll = 0; poll < 1000; ++poll) {
    if (poll == 500) rig.clock_ns += 100 * timeout_ns;
    ASSERT_FALSE(offloaded.finish_one());
  }
  rig.frozen = false;
  EXPECT_TRUE(finish(offloaded).intact);
}

TEST_F(SecurePath, AnOldKeyOnlyOpensAndIsWipedWithItsLastPage) {
  const secure::Epoch old = keys.acquire_for_sealing();
  const std::vector<u8> old_key(keys.key(old).raw().begin(), keys.key(old).raw().end());
  offloaded.write(transfer(0, old));
  finish(offloaded);
  keys.start_epoch();
  EXPECT_NE(keys.acquire_for_sealing(), old);
  offloaded.read(transfer(0, old));
  EXPECT_TRUE(finish(offloaded).intact);

  keys.release(old);
  EXPECT_FALSE(keys.key(old).loaded());
  EXPECT_EQ(memmem(rig.local.data(), rig.local_used, old_key.data(), old_key.size()), nullptr);
  offloaded.read(transfer(0, old));
  EXPECT_THROW(finish(offloaded), Stopped);  // the RNIC has lost it too
}

TEST_F(SecurePath, AKeyIsReplacedWhenItsSealsAreUsedUpAndRunningOutIsAnError) {
  for (size_t epoch = 0; epoch < fabric::max_keys; ++epoch) {
    for (int seal = 0; seal < 1000; ++seal) ASSERT_EQ(keys.acquire_for_sealing(), epoch);
  }
  EXPECT_THAT([&] { keys.acquire_for_sealing(); }, ThrowsMessage<Stopped>(HasSubstr("a new key is due")));
}

TEST(Offload, AnRnicThatChecksNothingIsNotTrusted) {
  struct Careless final : secure::CpuEngine {
    const char* name() const override { return "careless"; }
    void seal(const secure::PageKey& key, secure::Tweak tweak, const u8* page, u8* sealed) override {
      real.seal(key, tweak, page, sealed);
    }
    bool open(const secure::PageKey& key, secure::Tweak tweak, const u8* sealed, u8* page) override {
      (void)real.open(key, tweak, sealed, page);
      return true;
    }
    secure::CpuEngine& real = *secure::fastest_cpu_engine().engine;
  } careless;
  TestRig rig(mib, 0, careless);
  secure::ControlQueue control(rig, rig, timeout_ns);
  EXPECT_THAT([&] { secure::KeyRing(rig, control, {Crypto::rnic}, 1); },
              ThrowsMessage<Stopped>(HasSubstr("known-answer")));
}

}  // namespace
}  // namespace farseal::test
