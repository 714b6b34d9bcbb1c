// When a fault switches to another unithread, and when it keeps the core.
#include <gtest/gtest.h>

#include "adios/dispatcher.h"
#include "tests/native/core/distant_host.h"

namespace farseal::test {
namespace {

using adios::ShortWaits;

class Yielding : public testing::Test, public adios::Processor {
 protected:
  struct Thread : adios::Unithread {
    std::function<void()> body;
    posix::Mapping stack = posix::Mapping::anonymous(256 * kib);
  };

  Yielding() {
    space.fill(4 * local_pages);
    space.pager.evict_all();
  }

  void spawn(std::function<void()> body) {
    Thread& thread = threads.emplace_back();
    thread.body = std::move(body);
    scheduler.spawn(thread, thread.stack.data() + thread.stack.size(),
                    [](adios::Unithread& started) { static_cast<Thread&>(started).body(); });
  }

  void fetch(PageNumber page) {
    Fault fault{.page = base + page};
    scheduler.handle_fault(fault, true);
    ASSERT_TRUE(space.host.mapped.contains(base + page));
    EXPECT_EQ(space.read(base + page), page + 1);
  }

  void enter(adios::Unithread& /*thread*/) override { ++entries; }
  void leave(adios::Unithread& /*thread*/) override {}
  void poll() override { on_poll(); }
  void idle(u64 /*turns*/, bool /*may_sleep*/) override {}

  AddressSpace space;
  adios::Scheduler scheduler{*this, space.pager, adios::FetchPolicy::yield};
  std::deque<Thread> threads;
  std::function<void()> on_poll = [] {};
  size_t entries = 0;
};

TEST_F(Yielding, ALoneUnithreadKeepsTheCoreThroughALongWait) {
  int polls = 0;
  on_poll = [&] { space.rig.frozen = ++polls < 100; };
  spawn([&] { fetch(0); });
  scheduler.run(nullptr);
  EXPECT_GE(polls, 100);
  EXPECT_EQ(entries, 1);
  EXPECT_EQ(space.counters.yields.get(), 0);
  EXPECT_EQ(space.counters.yields_skipped.get(), 1);
}

TEST_F(Yielding, APageThatIsAboutToArriveIsAwaitedThoughAnotherUnithreadIsReady) {
  std::string order;
  spawn([&] {
    fetch(0);
    order += "fetched ";
  });
  spawn([&] { order += "other"; });
  scheduler.run(nullptr);
  EXPECT_EQ(order, "fetched other");
  EXPECT_EQ(space.counters.yields.get(), 0);
}

TEST_F(Yielding, ALongRunOfShortWaitsLetsOthersIn) {
  PageNumber fetched = 0;
  PageNumber fetched_before_other = 0;
  spawn([&] {
    for (; fetched < 100; ++fetched) fetch(fetched);
  });
  spawn([&] { fetched_before_other = fetched; });
  scheduler.run(nullptr);
  EXPECT_EQ(fetched_before_other, ShortWaits::most_tries_in_a_run);
  EXPECT_EQ(space.counters.yields.get(), 1);
}

TEST_F(Yielding, ALongWaitGoesToAUnithreadThatTheHostWakesDuringIt) {
  int polls = 0;
  on_poll = [&] {
    if (++polls == 50) spawn([&] { space.rig.frozen = false; });
  };
  space.rig.frozen = true;
  spawn([&] { fetch(0); });
  scheduler.run(nullptr);
  EXPECT_EQ(space.counters.yields.get(), 1);
  EXPECT_EQ(space.counters.yields_skipped.get(), 0);
}

TEST_F(Yielding, UnithreadsThatWantOnePageAllYieldToOneFetch) {
  space.rig.frozen = true;
  for (int count = 0; count < 3; ++count) spawn([&] { fetch(0); });
  spawn([&] { space.rig.frozen = false; });
  scheduler.run(nullptr);
  EXPECT_EQ(space.counters.fetches.get(), 1);
  EXPECT_EQ(space.counters.yields.get(), 3);
}

TEST_F(Yielding, AUnithreadThatLosesItsPageWhileItWaitsForItsTurnDoesNotYieldAgain) {
  bool has_page = false;
  int faults = 0;
  space.rig.frozen = true;
  spawn([&] {
    for (; !has_page && faults < 10; has_page = space.host.mapped.contains(base)) {
      Fault fault{.page = base};
      ++faults;
      scheduler.handle_fault(fault, true);
    }
  });
  spawn([&] {
    space.rig.frozen = false;
    for (int turns = 0; turns < 100 && !has_page; ++turns, scheduler.yield()) space.pager.evict_all();
  });
  // The page arrives in the scheduler's pass, which queues its unithread behind the other.
  on_poll = [&] { space.rig.frozen ? void() : space.pager.settle(); };
  scheduler.run(nullptr);
  EXPECT_TRUE(has_page);
  EXPECT_EQ(space.counters.fetches.get(), 2);
  EXPECT_EQ(faults, 2);
  EXPECT_EQ(space.counters.yields.get(), 1);
  EXPECT_EQ(space.counters.yield_fallbacks.get(), 1);
}

TEST_F(Yielding, ARequestThatComesDuringALongWaitIsAnsweredFirst) {
  rnic::DeviceMemory& device = *space.rig.device;
  std::atomic<u32> finish{0};
  adios::Dispatcher dispatcher(space.rig, {device.requests, device.replies, finish}, ~u64{0}, space.counters);
  adios::Mailbox mailbox(scheduler, dispatcher);
  int polls = 0;
  on_poll = [&] {
    if (++polls == 50) {
      ASSERT_TRUE(device.requests.push({}, 7));
    }
    space.rig.frozen = device.replies.empty();
  };
  spawn([&] {
    for (adios::Packet packet; mailbox.take(packet);) mailbox.reply(packet);
  });
  spawn([&] {
    fetch(0);
    finish = 1;
  });
  scheduler.run(&mailbox);
  EXPECT_EQ(space.counters.requests.get(), 1);
  EXPECT_EQ(space.counters.yields.get(), 1);
}

int tries_in(ShortWaits& waits, int faults, bool pages_are_quick) {
  int tries = 0;
  for (; faults > 0; --faults) {
    waits.start_run();
    if (!waits.is_worth_a_try()) continue;
    ++tries;
    waits.report(pages_are_quick);
  }
  return tries;
}

TEST(ShortWaitsTest, ALongLinkIsSeldomTriedAndAQuickOneIsSoonNoticed) {
  ShortWaits waits;
  EXPECT_EQ(tries_in(waits, 1000, true), 1000);
  EXPECT_NEAR(tries_in(waits, 6400, false), 100, 10);
  EXPECT_GE(tries_in(waits, 1000, true), 1000 - ShortWaits::most_faults_between_tries);
}

}  // namespace
}  // namespace farseal::test
