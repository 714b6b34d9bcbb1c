// The load loop against a server and a clock that the test drives.
#include "loadgen/native/load_loop.h"

#include <gmock/gmock.h>

#include <deque>
#include <functional>
#include <vector>

namespace farseal::loadgen {
namespace {

using apps::Header;
using apps::Request;
using testing::Each;
using testing::ElementsAre;
using Packet = std::vector<u8>;
using enum Outcome;

constexpr u64 first_id = 1000;

u64 element(u64 index) { return 0x1234'5678'9abc'def0 + index; }

Packet reply_to(u64 id, u64 index) {
  const struct {
    Header header;
    u64 body;
  } reply{{apps::reply_magic, apps::protocol_version, apps::Operation::read, apps::Status::ok, id},
          element(index)};
  const auto* bytes = reinterpret_cast<const u8*>(&reply);
  return {bytes, bytes + sizeof(reply)};
}

Packet reply_to(const Request& request) { return reply_to(request.header.id, request.index); }

class FakePort final : public fabric::PacketPort {
 public:
  u64 now_ns() override { return clock_ns; }

  std::optional<u64> send(std::span<const u8> packet, u64 /*tag*/) override {
    if (requests.size() == capacity) return std::nullopt;
    EXPECT_EQ(packet.size(), sizeof(Request));
    std::memcpy(&requests.emplace_back(), packet.data(), sizeof(Request));
    return clock_ns;
  }

  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> packet) override {
    if (replies.empty()) return std::nullopt;
    const Received received{replies.front().size(), clock_ns};
    std::copy(replies.front().begin(), replies.front().end(), packet.begin());
    replies.pop_front();
    return received;
  }

  u64 clock_ns = 77'000;  // a run starts at no particular time
  size_t capacity = 64;
  std::deque<Request> requests;
  std::deque<Packet> replies;
};

// Four requests, due 100 ns apart.
class LoadLoopTest : public testing::Test {
 protected:
  static constexpr u64 count = 4;

  LoadLoopTest() {
    for (u64 index = 0; index < count; ++index) {
      requests[index] = {
          {apps::request_magic, apps::protocol_version, apps::Operation::read, {}, 0}, index, 1};
      const u64 body = element(index);
      body_digests[index] = apps::Digest::of(&body, sizeof(body));
    }
  }

  // Polls every 10 ns. After each poll from `serving_from_ns` on, the server answers all that it has.
  // Returns when the loop finished.
  u64 run() {
    LoadLoop loop(plan);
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
    return elapsed_ns;
  }

  std::array<Request, count> requests{};
  std::array<u64, count> due_ns{100, 200, 300, 400};
  std::array<u64, count> body_bytes{8, 8, 8, 8};
  std::array<u64, count> body_digests{};
  std::array<u64, count> sent_ns{};
  std::array<u64, count> received_ns{};
  std::array<Outcome, count> outcomes{};
  Plan plan{.count = count,
            .first_id = first_id,
            .window = count,
            .send_until_ns = 2000,
            .wait_until_ns = 3000,
            .request_bytes = sizeof(Request),
            .requests = reinterpret_cast<const u8*>(requests.data()),
            .due_ns = due_ns.data(),
            .body_bytes = body_bytes.data(),
            .body_digests = body_digests.data(),
            .sent_ns = sent_ns.data(),
            .received_ns = received_ns.data(),
            .outcomes = outcomes.data()};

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

TEST_F(LoadLoopTest, RefusesRequestsThatCannotBePackets) {
  EXPECT_TRUE(LoadLoop::accepts(plan));
  for (const u64 bytes : {sizeof(Header) - 1, fabric::max_packet_bytes + 1}) {
    plan.request_bytes = bytes;
    EXPECT_FALSE(LoadLoop::accepts(plan));
  }
}

}  // namespace
}  // namespace farseal::loadgen
