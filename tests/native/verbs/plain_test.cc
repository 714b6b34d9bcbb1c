// rdma:// with no offload, at both ends.
#include <dlfcn.h>
#include <sys/wait.h>

#include <thread>

#include "base/posix/flag.h"
#include "tests/native/verbs/rig.h"

namespace farseal::test {
namespace {

using secure::sealed_bytes;

class Verbs : public OnFakeNic {
 protected:
  Verbs() { fake_rdma::install({{.kind = Nic::Kind::plain}}); }

  std::string error_of_dialling(const fabric::Dial& dial) {
    return error_of([&] { transport->connect(dial); });
  }

  std::unique_ptr<fabric::Transport> transport = fabric::make_verbs_transport({});
  std::vector<u8> bytes = pattern(sealed_bytes, 1);
};

// Otherwise a call that the fake lacks would reach them with the fake's objects.
TEST_F(Verbs, TheRealLibrariesAreNotLoaded) {
  for (const char* name : {"libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1"})
    EXPECT_EQ(dlopen(name, RTLD_LAZY | RTLD_NOLOAD), nullptr) << name;
}

TEST_F(Verbs, MovesExactlyTheBytesAskedFor) {
  Node node;
  const auto channel = transport->connect(node.dial());
  EXPECT_FALSE(channel->offloads(secure::Cipher::xts_crc64));
  for (const size_t length : {size_t{1}, size_t{17}, page_bytes, sealed_bytes}) {
    std::vector<u8> sent = pattern(length, length);
    ASSERT_EQ(outcome_of(*channel, writing(sent, node.grant().at(3))), "intact");
    EXPECT_EQ(node.stored(3, length), sent);
    EXPECT_EQ(node.memory()[3 + length], 0);

    std::vector<u8> received(length + 1, 0xee);
    ASSERT_EQ(outcome_of(*channel, reading(std::span(received).first(length), node.grant().at(3))), "intact");
    sent.push_back(0xee);
    EXPECT_EQ(received, sent);
  }
}

TEST_F(Verbs, LocalMemoryAndTheChannelsOwnRoomTakeNoCopyAndNoPeerReachesThem) {
  Node node;
  const posix::Mapping local = posix::Mapping::anonymous(4 * page_bytes);
  const size_t remote_regions = fake_rdma::census().remote_regions;
  const auto own = fabric::make_verbs_transport(
      {.local_memory = local.bytes(), .nic_keys = "", .keyed_only_bytes = page_bytes});
  const auto channel = own->connect(node.dial());
  EXPECT_EQ(fake_rdma::census().remote_regions, remote_regions);

  const auto is_moved_in_place = [&](u8* start, bool reads) {
    const std::span<u8> place(start, sealed_bytes);
    std::ranges::copy(reads ? pattern(sealed_bytes, 2) : bytes, start);
    fake_rdma::watch(place);
    const size_t before = fake_rdma::census().watched_transfers;
    EXPECT_EQ(outcome_of(*channel, (reads ? reading : writing)(place, node.grant(), 0)), "intact");
    EXPECT_EQ(std::vector(place.begin(), place.end()), bytes);
    return fake_rdma::census().watched_transfers != before;
  };
  for (const bool reads : {false, true}) {
    u8* last = local.data() + 3 * page_bytes - sealed_bytes;
    EXPECT_TRUE(is_moved_in_place(local.data(), reads));
    EXPECT_TRUE(is_moved_in_place(last, reads));
    EXPECT_FALSE(is_moved_in_place(last + 1, reads));
    EXPECT_TRUE(is_moved_in_place(channel->room_for_next(), reads));
  }
}

TEST_F(Verbs, LocalMemoryIsNotPinnedAtTheCostOfConnections) {
  Node node;
  const posix::Mapping local = posix::Mapping::anonymous(4 * mib);
  fake_rdma::limit_locked_memory(fake_rdma::census().locked_bytes + local.size() + page_bytes);
  const auto own = fabric::make_verbs_transport({.local_memory = local.bytes(), .nic_keys = ""});
  testing::internal::CaptureStderr();
  const auto channel = own->connect(node.dial());
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::ContainsRegex("fake0: .* extra copy.* 20 MiB.*ulimit -l"));
  std::ranges::copy(bytes, local.data());
  EXPECT_EQ(outcome_of(*channel, writing(local.bytes().first(sealed_bytes), node.grant())), "intact");
  EXPECT_EQ(node.stored(0, sealed_bytes), bytes);
}

TEST_F(Verbs, AFullQueueTakesOneDoorbellAndFinishesInOrder) {
  Node node;
  const auto channel = transport->connect(node.dial());
  ASSERT_EQ(outcome_of(*channel, reading(bytes, node.grant())), "intact");  // so that batches wrap around
  for (u64 round = 0; round < 3; ++round) {
    std::vector<std::vector<u8>> buffers(Channel::depth, std::vector<u8>(sealed_bytes));
    for (u64 id = 0; id < Channel::depth; id += 2) {
      buffers[id] = pattern(sealed_bytes, round * 100 + id);
      channel->start(writing(buffers[id], node.grant().at(id * sealed_bytes), id));
      channel->start(reading(buffers[id + 1], node.grant().at(id * sealed_bytes), id + 1));
    }
    EXPECT_FALSE(channel->poll());
    channel->flush();
    expect_done_in_order(*channel, Channel::depth);
    for (u64 id = 0; id < Channel::depth; id += 2) EXPECT_EQ(buffers[id + 1], buffers[id]);
  }
  EXPECT_EQ(fake_rdma::census().doorbells, 4U);
  EXPECT_EQ(fake_rdma::census().fences, 0U);
}

TEST_F(Verbs, AWriteNeverOvertakesAReadOfTheSameBytes) {
  Node node;
  const auto channel = transport->connect(node.dial());
  std::vector<u8> received(sealed_bytes, 1);
  channel->start(reading(received, node.grant(), 0));
  channel->flush();
  channel->start(writing(bytes, node.grant().at(sealed_bytes), 1));
  channel->start(writing(bytes, node.grant().at(sealed_bytes - 1), 2));
  channel->flush();
  expect_done_in_order(*channel, 3);
  EXPECT_EQ(received, std::vector<u8>(sealed_bytes));
  EXPECT_EQ(fake_rdma::census().fences, 1U);
}

TEST_F(Verbs, KeepsToTheSmallerLimitOnReads) {
  for (const auto& [sent, served] : {std::pair(16, 2), std::pair(2, 16), std::pair(300, 300)}) {
    fake_rdma::install({{.kind = Nic::Kind::plain, .reads_sent = sent, .reads_served = served}});
    Node node;
    const auto own = fabric::make_verbs_transport({});
    EXPECT_EQ(outcome_of(*own->connect(node.dial()), reading(bytes, node.grant())), "intact");
  }
}

TEST_F(Verbs, ASessionReachesOnlyItsOwnGrant) {
  Node node;
  for (const Remote remote : {node.grant(1), node.grant().at(Node::grant_bytes - sealed_bytes + 1),
                              node.grant().at(-1), Remote{node.grant().address, node.grant().key + 1000}}) {
    for (const Transfer& transfer : {writing(bytes, remote), reading(bytes, remote)})
      EXPECT_EQ(outcome_of(*transport->connect(node.dial()), transfer), "it refused access to its memory");
  }
  for (const size_t session : {0, 1})
    EXPECT_EQ(node.stored(0, Node::grant_bytes, session), std::vector<u8>(Node::grant_bytes));
  EXPECT_EQ(outcome_of(*transport->connect(node.dial(1)), writing(bytes, node.grant(1))), "intact");
  EXPECT_EQ(fake_rdma::census().remote_regions, 2U);  // and none of the tenant's
}

TEST_F(Verbs, ABrokenChannelFinishesNothingMore) {
  Node node;
  const auto channel = transport->connect(node.dial());
  channel->start(writing(bytes, node.grant(), 0));
  channel->start(writing(bytes, node.grant(1), 1));
  channel->start(writing(bytes, node.grant().at(sealed_bytes), 2));
  channel->flush();
  expect_done_in_order(*channel, 1);
  EXPECT_FALSE(next_done(*channel));
  EXPECT_EQ(outcome_of(*channel, writing(bytes, node.grant())), "it refused access to its memory");
  EXPECT_FALSE(channel->poll());
  EXPECT_EQ(node.stored(sealed_bytes, sealed_bytes), std::vector<u8>(sealed_bytes));
}

TEST_F(Verbs, AnIdleChannelNoticesADisconnect) {
  Node node;
  const auto channel = transport->connect(node.dial());
  node.hang_up();
  EXPECT_FALSE(next_done(*channel));
  EXPECT_STREQ(channel->fault(), "the RDMA connection was closed");
}

TEST_F(Verbs, APeerThatFailsInSilenceIsAFault) {
  Node node;
  const auto channel = transport->connect(node.dial());
  fake_rdma::break_responders();
  EXPECT_EQ(outcome_of(*channel, reading(bytes, node.grant())), "its RDMA device no longer answers");
}

TEST_F(Verbs, NothingLandsAfterAbandoningOrReplacing) {
  Node node;
  const auto abandoned = transport->connect(node.dial(0, 0));
  const auto replaced = transport->connect(node.dial(0, 1));
  for (Channel* channel : {abandoned.get(), replaced.get()}) {
    channel->start(writing(bytes, node.grant()));
    channel->flush();
  }
  abandoned->abandon();
  const auto successor = transport->connect(node.dial(0, 1));
  const std::lock_guard admitted(node.mutex);
  fake_rdma::run_requests();
  EXPECT_EQ(node.stored(0, sealed_bytes), std::vector<u8>(sealed_bytes));
}

// The cluster repeats such a read from another copy, into the same place.
TEST_F(Verbs, AnAbandonedReadInPlaceNeverLands) {
  Node node;
  const posix::Mapping local = posix::Mapping::anonymous(2 * page_bytes);
  const std::span<u8> place = local.bytes().first(sealed_bytes);
  const auto own = fabric::make_verbs_transport({.local_memory = local.bytes(), .nic_keys = ""});
  const auto channel = own->connect(node.dial());
  for (const bool abandons : {false, true}) {
    std::ranges::copy(bytes, place.begin());
    channel->start(reading(place, node.grant()));
    channel->flush();
    if (abandons) channel->abandon();
    fake_rdma::run_requests();
    EXPECT_EQ(std::ranges::equal(place, bytes), abandons);
  }
}

TEST_F(Verbs, ACallersMistakeBreaksTheChannelAndNothingElse) {
  Node node;
  bytes.push_back(0);
  EXPECT_THAT(outcome_of(*transport->connect(node.dial()), reading(bytes, node.grant())),
              HasSubstr("length"));
  bytes.pop_back();

  const secure::PageKey key;
  Transfer keyed = writing(bytes, node.grant());
  keyed.key = &key;
  EXPECT_THAT(outcome_of(*transport->connect(node.dial()), keyed), HasSubstr("key that the NIC cannot use"));

  const auto channel = transport->connect(node.dial());
  for (size_t count = 0; count < Channel::depth; ++count) channel->start(reading(bytes, node.grant()));
  channel->flush();
  EXPECT_THAT(outcome_of(*channel, reading(bytes, node.grant())), HasSubstr("too many"));
}

TEST_F(Verbs, ConnectingNamesWhatWentWrong) {
  Node node;
  EXPECT_EQ(error_of_dialling(node.dial(2)), "the node refused the RDMA connection");
  fabric::Dial dial = node.dial();
  dial.answer.back() ^= 1;
  EXPECT_THAT(error_of_dialling(dial), HasSubstr("somebody other than the node"));
  dial.address = address_of("127.0.0.1", 7001);
  EXPECT_THAT(error_of_dialling(dial), HasSubstr("nothing listens"));
  dial.address = address_of("192.0.2.9");
  EXPECT_THAT(error_of_dialling(dial), HasSubstr("no RDMA device reaches"));
  EXPECT_EQ(error_of_dialling(node.dial()), "no error");
}

TEST_F(Verbs, ConnectingGivesUpInTimeAndTheLateAnswerHarmsNobody) {
  Node node;
  {
    const std::lock_guard frozen(node.mutex);
    fabric::Dial dial = node.dial();
    dial.deadline = posix::Deadline(second_ns / 20);
    EXPECT_EQ(error_of_dialling(dial), "no answer");

    const posix::Flag cancel;
    dial.deadline = posix::Deadline(~u64{0}, cancel.descriptor());
    const std::jthread canceller([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      cancel.raise();
    });
    EXPECT_EQ(error_of_dialling(dial), "cancelled");
  }
  EXPECT_EQ(outcome_of(*transport->connect(node.dial()), reading(bytes, node.grant())), "intact");
}

TEST_F(Verbs, AMachineWithNoUsableDeviceSaysWhatToDo) {
  fake_rdma::install({});
  const fabric::Dial dial{address_of("127.0.0.1"), {}, {}, posix::Deadline(second_ns)};
  EXPECT_THAT(error_of_dialling(dial), HasSubstr("no RDMA device (load"));
  EXPECT_THAT(error_of([] { Node("0.0.0.0"); }), HasSubstr("rdma link add"));
  fake_rdma::install({{.kind = Nic::Kind::iwarp}});
  EXPECT_THAT(error_of_dialling(dial), HasSubstr("neither InfiniBand nor RoCE"));
}

TEST_F(Verbs, ListeningNamesWhatWentWrong) {
  EXPECT_THAT(error_of([] { Node("192.0.2.9"); }), HasSubstr("no RDMA device has that address"));
  EXPECT_THAT(error_of([] { Node("0.0.0.0", "192.0.2.9"); }), HasSubstr("has the address 192.0.2.9"));
  const Node first;
  EXPECT_THAT(error_of([] { Node(); }), HasSubstr("port 7000: Address already in use"));
}

TEST_F(Verbs, TheLockedMemoryLimitIsNamedAtBothEnds) {
  fake_rdma::limit_locked_memory(Node::grant_bytes);
  EXPECT_THAT(error_of([] { Node(); }), HasSubstr("ulimit -l"));
  fake_rdma::limit_locked_memory(2 * Node::grant_bytes + 300 * kib);
  Node node;
  const auto fits = transport->connect(node.dial());
  EXPECT_THAT(error_of_dialling(node.dial(0, 1)), HasSubstr("ulimit -l"));
}

TEST_F(Verbs, ADomainBelongsToTheDeviceOfItsAddress) {
  fake_rdma::install({Nic{}, Nic{}});
  Node node("::", "::ffff:192.0.2.2");
  EXPECT_EQ(outcome_of(*transport->connect(node.dial()), reading(bytes, node.grant())), "intact");
  fabric::Dial dial = node.dial();
  dial.address = address_of("192.0.2.1");
  EXPECT_THAT(error_of_dialling(dial), HasSubstr("refused"));
  EXPECT_THAT(node.last_error, HasSubstr("came in on fake0, but its control connection on fake1"));
}

TEST_F(Verbs, ConnectionsComeAndGoOnManyThreads) {
  Node node;
  std::vector<std::jthread> threads(4);
  for (u32 number = 0; number < threads.size(); ++number) {
    threads[number] = std::jthread([&, number] {
      for (u64 round = 0; round < 100; ++round) {
        auto channel = transport->connect(node.dial(0, number));
        std::vector<u8> sent = pattern(64, round);
        EXPECT_EQ(outcome_of(*channel, writing(sent, node.grant().at(64 * number))), "intact");
        EXPECT_EQ(node.stored(64 * number, 64), sent);
        if (round % 2 == 0) channel.reset();  // so that its event races the node's own hanging up
        node.hang_up(number);
      }
    });
  }
}

TEST_F(Verbs, AForkedChildLeavesItsParentsQueuePairAlone) {
  Node node;
  auto channel = transport->connect(node.dial());
  channel->start(writing(bytes, node.grant()));
  channel->flush();
  const pid_t child = fork();
  if (child == 0) {
    const size_t before = fake_rdma::census().objects;
    channel.reset();
    transport.reset();
    _exit(fake_rdma::census().objects == before ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace farseal::test
