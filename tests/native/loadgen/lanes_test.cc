// Several loops on one schedule and one ring, on a clock that the test drives.
#include <algorithm>
#include <utility>

#include "tests/native/loadgen/fake_server.h"

namespace farseal::loadgen {
namespace {

constexpr u64 capacity = 64;
constexpr u64 first_id = 500;
constexpr u64 start_ns = 80'000;
constexpr u64 gap_ns = 100;

class LanesTest : public testing::Test {
 protected:
  void add_lanes(u32 count) {
    for (u32 lane = 0; lane < count; ++lane) {
      loops.emplace_back(Plan{.capacity = capacity,
                              .first_id = first_id,
                              .window = ~u64{0},
                              .patience_ns = ~u64{0},
                              .send_until_ns = 1'000'000,
                              .wait_until_ns = 1'000'000,
                              .request_bytes = sizeof(Request),
                              .requests = reinterpret_cast<const u8*>(requests.data()),
                              .slots = ring.data(),
                              .echo = false,
                              .lane = lane,
                              .lanes = count,
                              .start_ns = start_ns});
    }
    ports.resize(count);
  }

  void supply(u64 total, bool complete) {
    for (; supplied < total; ++supplied) {
      requests[supplied % capacity] = request_for(supplied);
      ring[supplied % capacity] = slot_for(supplied, supplied * gap_ns);
    }
    for (LoadLoop& loop : loops) loop.supply(supplied, complete);
  }

  void advance(u32 lane, u64 now_ns) {
    ports[lane].clock_ns = now_ns;
    loops[lane].advance(ports[lane], capacity);
  }

  std::array<Request, capacity> requests{};
  std::array<Slot, capacity> ring{};
  std::deque<LoadLoop> loops;
  std::vector<FakePort> ports;
  u64 supplied = 0;
};

TEST_F(LanesTest, EachRequestGoesOnceAndOnTimeWheneverItsLaneFirstLooks) {
  constexpr u64 count = 2000;
  add_lanes(3);
  std::vector<Slot> done;
  std::vector<int> sends(count);
  for (u64 now_ns = start_ns - 1000; !std::ranges::all_of(loops, &LoadLoop::finished); now_ns += gap_ns / 2) {
    const u64 settled = std::ranges::min_element(loops, {}, &LoadLoop::settled)->settled();
    while (done.size() < settled) done.push_back(ring[done.size() % capacity]);
    supply(std::min(count, settled + capacity), settled + capacity >= count);
    for (u32 lane = 0; lane < loops.size(); ++lane) {
      if (now_ns + 500 * u64{lane} < start_ns) continue;
      advance(lane, now_ns);
      for (const Request& request : std::exchange(ports[lane].requests, {})) {
        ASSERT_EQ(now_ns, start_ns + request.index * gap_ns);
        ++sends[request.index];
        if (request.index % 7 != 0) ports[lane].replies.push_back(reply_to(request));
      }
    }
  }
  while (done.size() < count) done.push_back(ring[done.size() % capacity]);
  EXPECT_THAT(sends, testing::Each(1));
  for (u64 index = 0; index < count; ++index) {
    ASSERT_EQ(done[index].outcome, index % 7 != 0 ? Outcome::right : Outcome::lost) << index;
  }
}

TEST_F(LanesTest, ALaneLeavesTheOthersRequestsAlone) {
  add_lanes(2);
  supply(20, true);
  for (const u32 lane : {0, 1}) advance(lane, start_ns + 20 * gap_ns);
  const Request others = ports[1].requests.front();
  ports[0].replies.push_back(reply_to(others));
  advance(0, start_ns + 21 * gap_ns);
  loops[0].stamp_sent(first_id, first_id + 19, 42);
  EXPECT_EQ(ring[others.index].outcome, Outcome::lost);
  EXPECT_EQ(loops[0].strays().duplicate + loops[0].strays().unknown, 1);
  for (u64 index = 0; index < 20; ++index) EXPECT_EQ(ring[index].wire_sent_ns == 42, lane_of(index, 2) == 0);
}

TEST_F(LanesTest, ASendStampThatComesAfterTheReplyStillCounts) {
  add_lanes(1);
  loops[0].expect_send_stamps();
  supply(3, false);
  advance(0, start_ns + 3 * gap_ns);
  for (const Request& request : ports[0].requests) ports[0].replies.push_back(reply_to(request));
  advance(0, start_ns + 4 * gap_ns);
  EXPECT_EQ(loops[0].settled(), 0);
  loops[0].stamp_sent(first_id + 1, first_id + 1, 42);  // so the first request's will never come
  advance(0, start_ns + 5 * gap_ns);
  EXPECT_EQ(loops[0].settled(), 2);
  EXPECT_EQ(ring[1].wire_sent_ns, 42);
}

}  // namespace
}  // namespace farseal::loadgen
