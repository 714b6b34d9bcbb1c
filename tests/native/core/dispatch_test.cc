// The dispatcher, with workers that take turns on one thread so that each step can be checked.
#include <gtest/gtest.h>

#include "adios/dispatcher.h"
#include "tests/native/core/distant_host.h"

namespace farseal::test {
namespace {

constexpr u64 shed_after_ns = 200'000'000;

// Its one unithread echoes. Whenever it is idle it calls `when_idle`, with its mailbox open.
struct Worker final : adios::Processor, adios::Unithread {
  Worker(dilos::Pager& pager, adios::Dispatcher& dispatcher)
      : scheduler(*this, pager, adios::FetchPolicy::yield), mailbox(scheduler, dispatcher) {}

  void run(std::function<void()> idle_action) {
    when_idle = std::move(idle_action);
    scheduler.spawn(*this, stack.data() + stack.size(), [](adios::Unithread& thread) {
      auto& self = static_cast<Worker&>(thread);
      for (adios::Packet packet; self.mailbox.take(packet); ++self.answered) self.mailbox.reply(packet);
    });
    scheduler.run(&mailbox);
  }

  void enter(adios::Unithread& /*thread*/) override {}
  void leave(adios::Unithread& /*thread*/) override {}
  void poll() override {}
  void idle(u64 /*turns*/, bool /*may_sleep*/) override { when_idle(); }

  posix::Mapping stack = posix::Mapping::anonymous(256 * kib);
  adios::Scheduler scheduler;
  adios::Mailbox mailbox;
  std::function<void()> when_idle;
  size_t answered = 0;
};

class Dispatch : public testing::Test {
 protected:
  void send(u64 tag) { ASSERT_TRUE(device.requests.push({}, tag)); }
  std::vector<u64> reply_tags() {
    std::vector<u64> tags;
    adios::Packet packet;
    while (const auto header = device.replies.pop(packet.data)) tags.push_back(header->tag);
    return tags;
  }

  AddressSpace space;
  rnic::DeviceMemory& device = *space.rig.device;
  std::atomic<u32> finish{0};
  adios::Dispatcher dispatcher{
      space.rig, {device.requests, device.replies, finish}, shed_after_ns, space.counters};
  Worker first{space.pager, dispatcher};
  Worker second{space.pager, dispatcher};
};

TEST_F(Dispatch, ARequestGoesToTheWorkerWithTheFewestOutstandingFetches) {
  first.run([&] {
    second.run([&] {
      first.mailbox.exchange(1);
      send(7);
      second.mailbox.exchange(3);  // plays the dispatcher, and passes itself over
      EXPECT_FALSE(first.mailbox.is_open());
      EXPECT_TRUE(second.mailbox.is_open());
      finish = 1;
    });
  });
  EXPECT_EQ(first.answered, 1);
  EXPECT_EQ(second.answered, 0);
  EXPECT_EQ(reply_tags(), std::vector<u64>{7});
}

TEST_F(Dispatch, AWorkerLeavesABlockedSendToTheDispatcher) {
  while (device.replies.push({}, 0)) continue;
  send(1);
  send(2);
  std::vector<u64> sent_later;
  first.run([&] {
    EXPECT_EQ(first.answered, 2);
    const std::vector<u64> sent_so_far = reply_tags();
    EXPECT_EQ(sent_so_far.back(), 0);
    send(3);
    finish = 1;
    second.mailbox.exchange(0);
    sent_later = reply_tags();
  });
  EXPECT_EQ(sent_later, (std::vector<u64>{1, 2}));
}

TEST_F(Dispatch, ATimeOfZeroNeverSheds) {
  space.rig.clock_step_ns = shed_after_ns;
  adios::Overload never(space.rig, 0);
  for (int look = 0; look < 3; ++look) EXPECT_EQ(never.excess(5000), 0);
}

TEST_F(Dispatch, ABurstIsServedButAStandingQueueLosesItsOldest) {
  const auto serve = [&](u64 requests, u64 ns_each) {
    space.rig.clock_step_ns = ns_each;
    for (u64 tag = 1; tag <= requests; ++tag) send(tag);
    finish = 0;
    static_cast<adios::Unithread&>(first) = {};
    first.run([&] { finish = 1; });
    return reply_tags();
  };
  EXPECT_EQ(serve(5000, shed_after_ns / 5000).size(), 5000);

  const std::vector<u64> answered = serve(5000, shed_after_ns / 100);
  EXPECT_NEAR(answered.size(), 100 + adios::Overload::long_queue, 2);
  EXPECT_EQ(answered.back(), 5000);
  EXPECT_EQ(space.counters.shed.get(), 5000 - answered.size());

  EXPECT_EQ(serve(5000, shed_after_ns / 5000).size(), 5000);
}

}  // namespace
}  // namespace farseal::test
