// The load loop against a server and a clock that the test drives.
#include <functional>

#include "tests/native/loadgen/fake_server.h"

namespace farseal::loadgen {
namespace {

using testing::Each;
using testing::ElementsAre;
using enum Outcome;

constexpr u64 first_id = 1000;

// Four requests, due 100 ns apart.
class LoadLoopTest : public testing::Test {
 protected:
  static constexpr u64 count = 4;

  // Polls every 10 ns. After each poll from `serving_from_ns` on, the server answers all that it has.
  // Returns when the loop finished.
  u64 run() {
    for (u64 index = 0; index < count; ++index) {
      requests[index] = request_for(index);
      slots[index] = slot_for(index, due_ns[index]);
    }
    LoadLoop loop(plan);
    loop.supply(count, true);
    u64 elapsed_ns = 0;
    for (loop.poll(port); !loop.finished() && elapsed_ns < 100'000; loop.poll(port)) {
      most_queued = std::max(most_queued, port.requests.size());
      for (; elapsed_ns >= serving_from_ns && !port.requests.empty(); port.requests.pop_front()) {
        serve(port.requests.front());
      }
      elapsed_ns += 10;
      port.clock_ns += 10;
    }
    EXPECT_TRUE(loop.finished());
    strays = loop.strays();
    for (u64 index = 0; index < count; ++index) {
      sent_ns[index] = slots[index].sent_ns;
      received_ns[index] = slots[index].received_ns;
      outcomes[index] = slots[index].outcome;
    }
    return elapsed_ns;
  }

  std::array<Request, count> requests{};
  std::array<u64, count> due_ns{100, 200, 300, 400};
  std::array<Slot, count> slots{};
  std::array<u64, count> sent_ns{};
  std::array<u64, count> received_ns{};
  std::array<Outcome, count> outcomes{};
  Plan plan{.capacity = count,
            .first_id = first_id,
            .window = count,
            .patience_ns = ~u64{0},
            .send_until_ns = 2000,
            .wait_until_ns = 3000,
            .request_bytes = sizeof(Request),
            .requests = reinterpret_cast<const u8*>(requests.data()),
            .slots = slots.data(),
            .echo = false};

  FakePort port;
  u64 serving_from_ns = 0;
  std::function<void(const Request&)> serve = [this](const Request& request) {
    port.replies.push_back(reply_to(request));
  };
  size_t most_queued = 0;
  Strays strays{};
};

TEST_F(LoadLoopTest, SendsOnScheduleAndEndsWithTheLastReply) {
  EXPECT_EQ(run(), 410);
  EXPECT_EQ(sent_ns, due_ns);
  EXPECT_THAT(received_ns, ElementsAre(110, 210, 310, 410));
  EXPECT_THAT(outcomes, Each(right));
}

TEST_F(LoadLoopTest, AStalledServerDoesNotShiftTheSchedule) {
  serving_from_ns = 1000;
  run();
  EXPECT_EQ(sent_ns, due_ns);
  EXPECT_THAT(received_ns, Each(1010));
}

TEST_F(LoadLoopTest, AFullQueueDelaysRequestsWithoutDroppingThem) {
  port.capacity = 2;
  serving_from_ns = 1000;
  run();
  EXPECT_THAT(sent_ns, ElementsAre(100, 200, 1010, 1010));
  EXPECT_THAT(received_ns, ElementsAre(1010, 1010, 1020, 1020));
  EXPECT_FALSE(slots[1].held);
  EXPECT_TRUE(slots[2].held && slots[3].held);
  EXPECT_THAT(outcomes, Each(right));
}

TEST_F(LoadLoopTest, ADeadServerLeavesLostAndUnsentRequests) {
  port.capacity = 3;
  serving_from_ns = ~u64{0};
  EXPECT_EQ(run(), plan.wait_until_ns);
  EXPECT_THAT(outcomes, ElementsAre(lost, lost, lost, unsent));
}

TEST_F(LoadLoopTest, ADuplicateDoesNotStandInForALostReply) {
  serve = [this](const Request& request) {
    if (request.index != 3) port.replies.push_back(reply_to(request));
    if (request.index == 2) port.replies.push_back(reply_to(first_id, 99));
  };
  EXPECT_EQ(run(), plan.wait_until_ns);
  EXPECT_THAT(outcomes, ElementsAre(right, right, right, lost));
  EXPECT_EQ(received_ns[0], 110);
  EXPECT_EQ(strays.duplicate, 1);
}

TEST_F(LoadLoopTest, RepliesToNothingOutstandingAreOnlyCounted) {
  port.replies = {reply_to(first_id - 1, 0), reply_to(first_id + 2, 2), reply_to(~u64{0}, 0), Packet(15), {}};
  run();
  EXPECT_THAT(outcomes, Each(right));
  EXPECT_THAT(received_ns, ElementsAre(110, 210, 310, 410));
  EXPECT_EQ(strays.late, 1);
  EXPECT_EQ(strays.unknown, 4);
}

TEST_F(LoadLoopTest, RepliesMayComeInAnyOrder) {
  serving_from_ns = 500;
  serve = [this](const Request& request) { port.replies.push_front(reply_to(request)); };
  run();
  EXPECT_THAT(outcomes, Each(right));
}

TEST_F(LoadLoopTest, AnyFlippedBitOutsideTheIdIsWrong) {
  for (size_t bit = 0; bit < 8 * reply_to(0, 0).size(); ++bit) {
    if (bit / 64 == offsetof(Header, id) / 8) continue;
    serve = [&](const Request& request) {
      port.replies.push_back(reply_to(request));
      if (request.index == 1) port.replies.back()[bit / 8] ^= 1 << bit % 8;
    };
    run();
    EXPECT_THAT(outcomes, ElementsAre(right, wrong, right, right)) << "bit " << bit;
  }
}

TEST_F(LoadLoopTest, TheWrongLengthOrAnothersBodyIsWrong) {
  serve = [this](const Request& request) {
    Packet reply = reply_to(request.header.id, request.index == 2 ? 3 : request.index);
    if (request.index == 0) reply.push_back(0);
    if (request.index == 1) reply.resize(sizeof(Header));
    port.replies.push_back(reply);
  };
  run();
  EXPECT_THAT(outcomes, ElementsAre(wrong, wrong, wrong, right));
}

TEST_F(LoadLoopTest, AClosedLoopKeepsToItsWindowAndItsTime) {
  due_ns = {};
  plan.window = 1;
  plan.send_until_ns = 25;
  EXPECT_EQ(run(), 30);
  EXPECT_EQ(most_queued, 1);
  EXPECT_THAT(outcomes, ElementsAre(right, right, right, unsent));
}

TEST_F(LoadLoopTest, AClosedLoopGoesOnAfterARequestIsShed) {
  due_ns = {};
  plan.window = 1;
  plan.patience_ns = 500;
  serve = [this](const Request& request) {
    if (request.index != 1) port.replies.push_back(reply_to(request));
  };
  EXPECT_LT(run(), plan.send_until_ns);
  EXPECT_THAT(outcomes, ElementsAre(right, lost, right, right));
  EXPECT_GT(sent_ns[2], sent_ns[1] + plan.patience_ns);
}

TEST_F(LoadLoopTest, AClosedLoopWaitsBehindAnEarlierRunsBacklog) {
  due_ns = {};
  plan.window = 1;
  plan.patience_ns = 50;
  serving_from_ns = 200;
  port.replies.assign(80, reply_to(first_id - 1, 0));  // four are taken at each poll
  run();
  EXPECT_EQ(most_queued, 1);
  EXPECT_THAT(outcomes, Each(right));
}

TEST_F(LoadLoopTest, AnEchoMustBeTheRequestItself) {
  plan.echo = true;
  serve = [this](const Request& request) {
    const auto* bytes = reinterpret_cast<const u8*>(&request);
    Packet& echo = port.replies.emplace_back(bytes, bytes + sizeof(request));
    if (request.index == 1) echo.back() ^= 1;
    if (request.index == 2) echo.push_back(0);
  };
  run();
  EXPECT_THAT(outcomes, ElementsAre(right, wrong, wrong, right));
}

TEST_F(LoadLoopTest, RefusesRequestsOfImpossibleLengths) {
  EXPECT_TRUE(LoadLoop::accepts(plan));
  for (const u64 bytes : {sizeof(Header) - 1, apps::max_request_bytes + 1}) {
    plan.request_bytes = bytes;
    EXPECT_FALSE(LoadLoop::accepts(plan));
  }
}

}  // namespace
}  // namespace farseal::loadgen
