#include "fabric/wire/tenant_session.h"

#include <gmock/gmock.h>

namespace farseal::wire {
namespace {

using Kind = TenantSession::Step::Kind;
using testing::HasSubstr;

constexpr Block secret{1};
constexpr Welcome good_welcome{7, 1, 0, largest_transfer_bytes, channels_with_management};

class Handshake : public testing::Test {
 protected:
  // Takes the tenant as far as its proof, and gives the node's end of that connection.
  Conversation challenge(const Block& nodes_secret = secret) {
    hello = *tenant.greet({++connections}).as<Hello>();
    Conversation node(Side::node, nodes_secret, hello, {});
    const TenantSession::Step step = tenant.advance(Message::of(Challenge{}));
    EXPECT_EQ(step.kind, Kind::send);
    EXPECT_EQ(node.accept(step.message), nodes_secret == secret);
    return node;
  }

  TenantSession::Step answer_proof(const auto& body, const Block& nodes_secret = secret) {
    return tenant.advance(challenge(nodes_secret).sign(Message::of(body)));
  }

  TenantSession tenant{{"alice"}, secret, Fabric::tcp, 1};
  Hello hello{};
  u8 connections = 0;
};

TEST_F(Handshake, OpensASessionAndThenResumesIt) {
  for (const u64 resumed : {0, 7}) {
    Conversation node = challenge();
    EXPECT_EQ(hello.session, resumed);
    EXPECT_FALSE(tenant.is_established());
    ASSERT_EQ(tenant.advance(node.sign(Message::of(good_welcome))).kind, Kind::established);

    EXPECT_TRUE(node.accept(tenant.sign(Message::of(Ping{}))));
    const Message status = node.sign(Message::of(Status{}));
    EXPECT_EQ(tenant.accept(status), nullptr);
    EXPECT_NE(tenant.accept(status), nullptr) << "a replay";
    const Ticket ticket = tenant.next_ticket(3);
    EXPECT_TRUE(node.is_genuine(ticket) && ticket.attach.session == 7 && ticket.attach.serial == 1);
  }
}

TEST_F(Handshake, OnlyTheNodesMacEndsASessionThatHoldsMemory) {
  const Refusal gone{Reason::unknown_session};
  EXPECT_EQ(answer_proof(Refusal{Reason::wrong_credential}, {}).kind, Kind::refused);
  ASSERT_EQ(answer_proof(good_welcome).kind, Kind::established);

  EXPECT_EQ(answer_proof(gone, {}).kind, Kind::broken);
  tenant.greet({});
  EXPECT_EQ(tenant.advance(Message::of(gone)).kind, Kind::broken);
  EXPECT_EQ(answer_proof(Refusal{Reason::draining}).kind, Kind::refused);
  EXPECT_EQ(answer_proof(gone).kind, Kind::lost);
}

TEST_F(Handshake, OnlyTheNodesMacRevokesASession) {
  const Refusal revoked{Reason::revoked};
  EXPECT_EQ(answer_proof(revoked).kind, Kind::refused);
  ASSERT_EQ(answer_proof(good_welcome).kind, Kind::established);
  EXPECT_EQ(answer_proof(revoked, {}).kind, Kind::broken);
  EXPECT_EQ(answer_proof(revoked).kind, Kind::lost);
}

TEST_F(Handshake, AWelcomeMustBeGenuineInTurnAndEnough) {
  EXPECT_THAT(answer_proof(good_welcome, {}).fault.c_str(), HasSubstr("authentication failed"));
  EXPECT_STREQ(answer_proof(Status{}).fault.c_str(), out_of_turn);
  tenant.greet({});
  EXPECT_STREQ(tenant.advance(Message::of(good_welcome)).fault.c_str(), out_of_turn);
  EXPECT_STREQ(tenant.advance(Message::of(Challenge{})).fault.c_str(), out_of_turn) << "after a failure";
  EXPECT_THAT(answer_proof(Welcome{7, 1, 0, largest_transfer_bytes, max_channels}).fault.c_str(),
              HasSubstr("it allows 32 connections"));
  EXPECT_EQ(tenant.welcome().session, 0);

  ASSERT_EQ(answer_proof(good_welcome).kind, Kind::established);
  Welcome another = good_welcome;
  ++another.session;
  EXPECT_THAT(answer_proof(another).fault.c_str(), HasSubstr("another session"));
  EXPECT_FALSE(tenant.is_established());
}

}  // namespace
}  // namespace farseal::wire
