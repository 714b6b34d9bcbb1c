#include <gtest/gtest.h>

#include "tests/native/roce/model_peer.h"

namespace farseal::roce::test {
namespace {

constexpr u32 page = 4112;
constexpr u64 round_trip_ns = 2 * Network::latency_ns;

// An open connection, which checks each read against what the writes before it left.
class Connected : public Network {
 public:
  explicit Connected(u64 seed = 1, size_t frame_bytes = 1514) : Network(seed, frame_bytes) {
    for (u8& byte : peer.memory) byte = random();
    expected_ = peer.memory;
    EXPECT_TRUE(run_until([&] { return connection.requester() != nullptr; }));
    run_for(ms);
    sent.clear();
  }

  void start(bool reading, u64 address, u32 length = page, u32 key = good_key) {
    Started& work = started.emplace_back(Started{next_id_++, Bytes(length), {}});
    for (u8& byte : work.local) byte = random();
    if (!reading) copy_bytes(work.local, &expected_[address]);
    work.wanted.assign(&expected_[address], &expected_[address] + length);
    connection.requester()->start({work.id, reading, work.local.data(), length, address, key});
    connection.flush(now_ns);
  }

  // False if the connection breaks first.
  bool finish(size_t leaving = 0) {
    run_until([&] {
      while (connection.requester()->has_news() && connection.fault() == nullptr) {
        const u64 id = connection.requester()->take_finished().value();
        EXPECT_EQ(id, started.front().id);
        EXPECT_TRUE(started.front().local == started.front().wanted) << "work " << id;
        started.pop_front();
      }
      EXPECT_EQ(connection.requester()->has_news(), connection.fault() != nullptr);
      EXPECT_FALSE(connection.requester()->take_finished());
      return started.size() <= leaving || connection.fault() != nullptr;
    });
    if (started.empty()) {
      EXPECT_TRUE(peer.memory == expected_);
    }
    return started.size() <= leaving;
  }

  u64 time_to_finish() {
    const u64 start_ns = now_ns;
    EXPECT_TRUE(finish());
    return now_ns - start_ns;
  }

  // The packet so many places into the connection, the first time that it goes to that station.
  void lose_once(const Station& to, u32 number) {
    loses = [to, number, lost = false](const Packet& packet) mutable {
      return packet.to == to.address && packet.envelope.sequence == sequence(number) &&
             !std::exchange(lost, true);
    };
  }

  static u32 sequence(u32 number) { return (ModelPeer::first_sequence + number) & number_mask; }

  struct Started {
    u64 id;
    Bytes local, wanted;
  };

  Connection connection{device, call};
  std::deque<Started> started;

 private:
  Bytes expected_;
  u64 next_id_ = 0;
};

TEST(RoceRequester, APageTakesOneRoundTripAndTheFewestPackets) {
  for (const auto& [frame_bytes, packets] : {std::pair{400, 17}, {1514, 5}, {9014, 2}}) {
    Connected link(1, frame_bytes);
    link.start(false, 0);
    link.start(true, 0);
    EXPECT_EQ(link.time_to_finish(), round_trip_ns);
    EXPECT_EQ(link.sent.size(), packets + 1);
    EXPECT_EQ(link.device.due_ns(), never);
  }
}

class RoceFaults : public testing::TestWithParam<Faults> {};

TEST_P(RoceFaults, WorkTakesEffectInOrder) {
  for (u64 seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(seed);
    Connected link(seed, std::array{1514, 400, 9014}[seed % 3]);
    link.faults = GetParam();
    for (int count = 0; count < 500; ++count) {
      const u32 length = link.random() % 2 == 0 ? page : 1 + link.random() % page;
      link.start(link.random() % 3 != 0, link.random() % (seed % 2 == 0 ? 4 * page : 200 * kib), length);
      if (link.random() % 100 == 0) link.peer.times_not_ready = 2;
      ASSERT_TRUE(link.finish(link.random() % 50 == 0 ? 0 : Requester::depth - 1)) << link.connection.fault();
    }
    ASSERT_TRUE(link.finish()) << link.connection.fault();
  }
}

INSTANTIATE_TEST_SUITE_P(Each, RoceFaults,
                         testing::Values(Faults{}, Faults{.loss = 0.1}, Faults{.duplication = 0.3},
                                         Faults{.delay = 0.2}, Faults{.damage = 0.05},
                                         Faults{.full_port = 0.5}, Faults{0.05, 0.1, 0.1, 0.02, 0.1}),
                         [](const auto& each) { return std::to_string(each.index); });

TEST(RoceRequester, ANakBringsTheRestOfAWriteAtOnce) {
  Connected link;
  link.lose_once(responder_station, 2);
  link.start(false, 0);
  EXPECT_EQ(link.time_to_finish(), 2 * round_trip_ns);
  EXPECT_EQ(link.sent.size(), 5 + 3);
}

TEST(RoceRequester, AGapInAResponseIsAskedForOnceAndAtOnce) {
  Connected link;
  link.lose_once(requester_station, 1);
  link.start(true, 0);
  link.start(true, page);
  EXPECT_EQ(link.time_to_finish(), 2 * round_trip_ns);
  ASSERT_EQ(link.sent.size(), 3);
  EXPECT_EQ(link.sent.back().sequence, link.sequence(1));
}

TEST(RoceRequester, AnAckBeyondAReadDoesNotFinishIt) {
  Connected link;
  link.lose_once(requester_station, 0);
  link.start(true, 0, 8);
  link.start(false, page, 8);
  EXPECT_EQ(link.time_to_finish(), 2 * round_trip_ns);
  EXPECT_EQ(link.sent.size(), 3);
}

TEST(RoceRequester, AResponseAcknowledgesTheWritesBeforeIt) {
  Connected link;
  link.lose_once(requester_station, 4);
  link.start(false, 0);
  link.start(true, page);
  EXPECT_EQ(link.time_to_finish(), round_trip_ns);
}

TEST(RoceRequester, TheLastPacketsLossWaitsForATimerThatHasLearned) {
  Connected link;
  link.lose_once(requester_station, 9);
  link.start(true, 0);
  link.finish();
  link.start(true, 0);
  EXPECT_EQ(link.time_to_finish(), 2 * round_trip_ns + RetryTimer::shortest_wait_ns);
}

TEST(RoceRequester, ItWaitsAsLongAsAResponderThatIsNotReadyAsks) {
  for (const auto& [code, wait_ns] :
       {std::pair{1, 10 * us}, {3, 30 * us}, {14, 1280 * us}, {0, 655'360 * us}}) {
    Connected link;
    link.peer.times_not_ready = 1;
    link.peer.not_ready_code = code;
    link.start(false, 0);
    EXPECT_EQ(link.time_to_finish(), 2 * round_trip_ns + wait_ns);
  }
  Connected link;
  link.peer.times_not_ready = ~0U;
  link.peer.not_ready_code = 20;
  link.start(true, 0);
  EXPECT_FALSE(link.finish());
  EXPECT_STREQ(link.connection.fault(), "its RDMA device is never ready");
}

TEST(RoceRequester, ReadsAndPacketsInFlightAreBounded) {
  for (const bool reading : {true, false}) {
    Connected link;
    for (size_t count = 0; count < Requester::depth; ++count) link.start(reading, 0);
    EXPECT_EQ(link.sent.size(), reading ? link.peer.reads_served : round_down(Requester::widest_window, 5));
    EXPECT_TRUE(link.finish());
  }
}

TEST(RoceRequester, ItBacksOffFromASilentPeerAndThenGivesUp) {
  Connected link;
  link.faults.loss = 1;
  const u64 start_ns = link.now_ns;
  link.start(true, 0);
  EXPECT_FALSE(link.finish());
  EXPECT_STREQ(link.connection.fault(), "its RDMA device no longer answers");
  EXPECT_NEAR(link.now_ns - start_ns, RetryTimer::patience_ns, 2 * RetryTimer::longest_wait_ns);
  EXPECT_LT(link.sent.size(), 15);
}

TEST(RoceRequester, TimeInWhichNobodyAttendedDoesNotEndIt) {
  Connected link;
  link.lose_once(responder_station, 0);
  link.start(true, 0);
  link.now_ns += 10 * RetryTimer::patience_ns;
  EXPECT_TRUE(link.finish());
}

TEST(RoceRequester, NewWorkDoesNotRepeatThatWhoseAnswerLiesUnread) {
  Connected link;
  link.start(false, 0);
  link.run_for(Network::latency_ns);
  link.now_ns += RetryTimer::longest_wait_ns;
  link.start(false, page);
  EXPECT_TRUE(link.finish());
  EXPECT_EQ(link.sent.size(), 10);
}

TEST(RoceRequester, EachFatalAnswerIsNamedAndNothingFollowsIt) {
  struct Case {
    Opcode opcode;
    u8 syndrome;
    const char* fault;
  };
  for (const Case& each :
       {Case{Opcode::acknowledge, 0x61, "its RDMA device failed a request"},
        {Opcode::acknowledge, 0x62, "it refused access to its memory"},
        {Opcode::acknowledge, 0x63, "its RDMA device failed a request"},
        {Opcode::read_response_only, 0, "its RDMA device gave a response that fits no request"}}) {
    Connected link;
    link.peer.send(each.opcode, link.sequence(0), each.syndrome);
    link.start(true, 0);
    const Bytes before = link.started.front().local;
    link.run_for(10'000 * ms);
    EXPECT_STREQ(link.connection.fault(), each.fault);
    EXPECT_FALSE(link.finish());
    EXPECT_EQ(link.started.front().local, before);
    EXPECT_EQ(link.sent.size(), 1);
  }
}

TEST(RoceRequester, AnswersToWhatWasNeverSentOrFromOthersAreIgnored) {
  Connected link;
  link.faults.loss = 1;
  link.start(false, 0);
  link.faults.loss = 0;
  for (const u32 number : {5U, 1000U, number_mask})
    link.peer.send(Opcode::acknowledge, link.sequence(number), 0x1f);
  link.device.receive(frame_of({{}, responder_station.address + 9}, requester_station,
                               {Opcode::acknowledge, link.peer.request.queue_pair, link.sequence(4)},
                               bytes_of(Acknowledgement())),
                      link.now_ns);
  EXPECT_EQ(link.time_to_finish(), RetryTimer::first_wait_ns + round_trip_ns);
}

}  // namespace
}  // namespace farseal::roce::test
