#include <gtest/gtest.h>

#include "tests/native/roce/model_peer.h"

namespace farseal::roce::test {
namespace {

class RoceConnection : public testing::Test, public Network {
 protected:
  bool settle() {
    return run_until([&] { return connection->requester() != nullptr || connection->fault() != nullptr; },
                     2000 * ms);
  }

  template <typename Body>
  size_t received() {
    run_for(ms);
    return std::ranges::count_if(peer.messages,
                                 [](const auto& each) { return each.template as<Body>().has_value(); });
  }

  template <typename Body>
  void tell(const Body& body, u32 sender = ModelPeer::own_number) {
    peer.send(cm::Message::of(body, 0, sender, peer.peer_number));
    run_for(ms);
  }

  std::optional<Connection> connection{std::in_place, device, call};
};

TEST_F(RoceConnection, TheRequestNamesBothEndsAndCarriesTheOffer) {
  ASSERT_TRUE(settle());
  EXPECT_EQ(connection->fault(), nullptr);
  EXPECT_EQ(received<cm::Ready>(), 1);
  EXPECT_EQ(peer.request.service, 0x0106'0000 + call.port);
  EXPECT_EQ(peer.request.adapter, 0x0000'00ff'fe00'0002);
  EXPECT_EQ(peer.request.from.address, requester_station.address);
  EXPECT_EQ(peer.request.to_gid.address, call.address);
  EXPECT_EQ(peer.request.offer, call.offer);
  EXPECT_EQ(peer.request.reads_served, 0);
}

TEST_F(RoceConnection, ItKeepsCallingAndSaysWhatItWaitsFor) {
  peer_mac.reset();
  peer.accepts = false;
  EXPECT_FALSE(settle());
  EXPECT_STREQ(connection->delay(), "nobody answers ARP for its address, or for the gateway's");
  peer_mac = responder_station.mac;
  EXPECT_FALSE(settle());
  EXPECT_STREQ(connection->delay(), "no answer over RDMA (RoCEv2, UDP port 4791)");
  EXPECT_EQ(received<cm::Request>(), 8);
  tell(cm::Wait());
  EXPECT_STREQ(connection->delay(), "it has not accepted the RDMA connection");
  peer.accepts = true;
  EXPECT_TRUE(settle());
  EXPECT_EQ(connection->fault(), nullptr);
}

TEST_F(RoceConnection, ARepeatedReplyIsAnsweredAgain) {
  settle();
  peer.send(peer.reply());
  EXPECT_EQ(received<cm::Ready>(), 2);
}

TEST_F(RoceConnection, ARejectionGivesItsReason) {
  peer.accepts = false;
  run_for(ms);
  tell(cm::Reject{.reason = cm::Reject::nobody_listens}, 0);
  EXPECT_STREQ(connection->fault(), "nothing listens for RDMA at that address");
}

TEST_F(RoceConnection, AWrongAnswerIsRejected) {
  peer.answer.back() ^= 1;
  settle();
  EXPECT_STREQ(connection->fault(), "the RDMA connection was answered by somebody other than the node");
  EXPECT_EQ(connection->requester(), nullptr);
  EXPECT_EQ(received<cm::Reject>(), 1);
}

TEST_F(RoceConnection, APeerThatServesNoReadsIsRejected) {
  peer.reads_served = 0;
  settle();
  EXPECT_STREQ(connection->fault(), "the node's RDMA device serves no READs");
}

TEST_F(RoceConnection, AnotherExchangeOfTheSameRequestDoesNotEndIt) {
  settle();
  tell(cm::Reject{.reason = cm::Reject::by_program}, 99);
  tell(cm::Disconnect(), 99);
  EXPECT_EQ(connection->fault(), nullptr);
}

TEST_F(RoceConnection, ThePeerCanDisconnect) {
  settle();
  tell(cm::Disconnect{peer.request.queue_pair});
  EXPECT_STREQ(connection->fault(), "the RDMA connection was closed");
  connection.reset();
  tell(cm::Disconnect{peer.request.queue_pair});
  EXPECT_EQ(received<cm::Disconnected>(), 2);
  EXPECT_EQ(received<cm::Disconnect>(), 0);
}

TEST_F(RoceConnection, ItsFarewellIsRepeatedUntilItIsAnswered) {
  settle();
  connection.reset();
  run_for(300 * ms);
  EXPECT_EQ(peer.messages.back().as<cm::Disconnect>().value().queue_pair, ModelPeer::queue_pair);
  tell(cm::Disconnected());
  run_for(10'000 * ms);
  EXPECT_EQ(received<cm::Disconnect>(), 2);
  EXPECT_EQ(device.due_ns(), never);
}

TEST_F(RoceConnection, ItsFarewellEndsEvenIfThePortNeverHasRoom) {
  settle();
  faults.full_port = 1;
  connection.reset();
  for (int second = 0; second < 10; ++second) device.advance(now_ns += 1000 * ms);
  EXPECT_EQ(device.due_ns(), never);
}

TEST_F(RoceConnection, NobodyCanCallUsOrAnswerACallThatWasGivenUp) {
  peer.accepts = false;
  run_for(ms);
  connection.reset();
  peer.send(peer.reply());
  tell(cm::Request());
  EXPECT_EQ(received<cm::Reject>(), 2);
}

// Even if both begin at the same packet number.
TEST_F(RoceConnection, AnOldConnectionsResponseDoesNotReachANewOne) {
  settle();
  const ModelPeer old_peer = peer;
  connection.emplace(device, call);
  settle();
  Bytes local(4, 1);
  old_peer.send(Opcode::read_response_only, ModelPeer::first_sequence, 0, Bytes(4, 2));
  connection->requester()->start({.local = local.data(), .length = 4, .key = good_key});
  connection->flush(now_ns);
  EXPECT_TRUE(run_until([&] { return connection->requester()->take_finished().has_value(); }));
  EXPECT_EQ(local, Bytes(4, 0));
}

TEST(RoceDevice, QueuePairsSkipTheReservedNumbers) {
  Network network;
  Device device(network, number_mask - 2);
  for (const u32 expected : {number_mask - 1, 2U}) {
    const Connection connection(device, call);
    device.advance(network.now_ns);
    network.run_for(ms);
    EXPECT_EQ(network.peer.request.queue_pair, expected);
  }
}

}  // namespace
}  // namespace farseal::roce::test
