// Runs that are longer than their ring, on a clock that the test drives.
#include <algorithm>
#include <functional>

#include "tests/native/loadgen/fake_server.h"

namespace farseal::loadgen {
namespace {

constexpr u64 millisecond = 1'000'000;

// A request each millisecond for ten seconds.
class LongRunTest : public testing::Test {
 protected:
  static constexpr u64 count = 10'000;

  // Returns every request's slot. The server looks at its queue each millisecond that it is `awake`.
  std::vector<Slot> run(u64 capacity) {
    std::vector<Request> requests(capacity);
    std::vector<Slot> ring(capacity);
    LoadLoop loop({.capacity = capacity,
                   .first_id = 1,
                   .window = ~u64{0},
                   .patience_ns = ~u64{0},
                   .send_until_ns = 11'000 * millisecond,
                   .wait_until_ns = 11'000 * millisecond,
                   .request_bytes = sizeof(Request),
                   .requests = reinterpret_cast<const u8*>(requests.data()),
                   .slots = ring.data(),
                   .echo = false});
    FakePort port;
    port.capacity = count;
    std::vector<Slot> done;
    u64 supplied = 0;
    for (u64 now_ms = 0; !loop.finished(); ++now_ms, port.clock_ns += millisecond) {
      while (done.size() < loop.settled()) done.push_back(ring[done.size() % capacity]);
      for (; supplied < std::min<u64>(count, done.size() + capacity); ++supplied) {
        requests[supplied % capacity] = request_for(supplied);
        ring[supplied % capacity] = slot_for(supplied, supplied * millisecond);
      }
      loop.supply(supplied, supplied == count);
      loop.advance(port, count);
      for (; awake(now_ms) && !port.requests.empty(); port.requests.pop_front()) {
        if (answers(port.requests.front().index)) port.replies.push_back(reply_to(port.requests.front()));
      }
    }
    while (done.size() < supplied) done.push_back(ring[done.size() % capacity]);
    strays = loop.strays();
    EXPECT_EQ(done.size(), count);
    for (const Slot& slot : done) EXPECT_EQ(slot.sent_ns, slot.due_ns);
    return done;
  }

  std::function<bool(u64)> awake = [](u64) { return true; };
  std::function<bool(u64)> answers = [](u64) { return true; };
  Strays strays{};
};

TEST_F(LongRunTest, AStallOfOneSecondInTenGivesAP99NearNineTenths) {
  awake = [](u64 now_ms) { return now_ms / 1000 != 4; };
  std::vector<u64> latencies;
  for (const Slot& slot : run(3000)) {
    ASSERT_EQ(slot.outcome, Outcome::right);
    latencies.push_back((slot.received_ns - slot.due_ns) / millisecond);
  }
  std::ranges::sort(latencies);
  EXPECT_EQ(latencies[count / 2], 1);
  EXPECT_NEAR(latencies[count * 99 / 100], 900, 3);
}

TEST_F(LongRunTest, LostRequestsDoNotHoldUpTheSchedule) {
  answers = [](u64 index) { return index % 7 != 0; };
  const std::vector<Slot> slots = run(100);
  for (u64 index = 0; index < count; ++index) {
    ASSERT_EQ(slots[index].outcome, answers(index) ? Outcome::right : Outcome::lost) << index;
  }
}

TEST_F(LongRunTest, AReplyToAGivenUpRequestIsNotTakenForItsSlotsNextOne) {
  awake = [](u64 now_ms) { return now_ms / 1000 != 4; };
  const std::vector<Slot> slots = run(100);
  EXPECT_EQ(std::ranges::count(slots, Outcome::wrong, &Slot::outcome), 0);
  EXPECT_EQ(std::ranges::count(slots, Outcome::lost, &Slot::outcome), strays.late);
  EXPECT_NEAR(strays.late, 950, 3);
  EXPECT_EQ(strays.duplicate + strays.unknown, 0);
}

}  // namespace
}  // namespace farseal::loadgen
