#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/native/smt/network.h"

namespace farseal::test {
namespace {

using namespace smt;
using testing::HasSubstr;
using testing::ThrowsMessage;

u64 connect_early(Network& network, bool forward_secret = true) {
  return network.client.connect({},
                                network.client.prepare(network.server.ticket(), "server", forward_secret));
}

// How often the direction changes before the first response has been sent.
size_t flights_to_first_response(Network& network, u64 session) {
  EXPECT_TRUE(is_echo(network.ask(session, {1}), {1}));
  size_t flights = 1;
  for (size_t index = 1; index < network.history.size(); ++index)
    flights += parse_packet(network.history[index])->header.from_server !=
               parse_packet(network.history[index - 1])->header.from_server;
  return flights;
}

TEST(SmtKeys, TlsAuthenticatesBothEndsInOneRoundTripAndThenResumes) {
  for (const Suite suite : {Suite::aes_128_gcm, Suite::aes_256_gcm}) {
    Network network({.suite = suite});
    for (int count = 0; count < 3; ++count) {
      network.history.clear();
      const u64 session = network.client.connect({}, "server");
      EXPECT_EQ(flights_to_first_response(network, session), 4);
      EXPECT_EQ(network.client.was_resumed(session), count > 0);
      EXPECT_EQ(network.client.peer_name(session) + network.server.peer_name(session), "serverclient");
    }
  }
}

TEST(SmtKeys, ATicketPutsTheRequestInTheFirstFlight) {
  for (const bool forward_secret : {true, false}) {
    Network network({.suite = forward_secret ? Suite::aes_128_gcm : Suite::aes_256_gcm});
    const u64 session = connect_early(network, forward_secret);
    EXPECT_EQ(flights_to_first_response(network, session), 2);
    EXPECT_EQ(network.server.peer_name(session), "client");
    network.ask(session, {2});
    EXPECT_EQ(parse_packet(network.history[1])->header.content, Content::early);
    EXPECT_EQ(parse_packet(network.history[4])->header.content, Content::sealed);
  }
}

TEST(SmtKeys, ForwardSecrecyTakesAPregeneratedKey) {
  Network network;
  network.server.ticket();
  for (const bool forward_secret : {false, true}) {
    while (network.server.use_idle_time()) {
    }
    EXPECT_EQ(network.await(connect_early(network, forward_secret)).kind, Event::Kind::ready);
    EXPECT_EQ(network.server.use_idle_time(), forward_secret);
  }
}

TEST(SmtKeys, AWrongCertificateIsRefusedByName) {
  const Root other;
  Network impostor({}, {}, 1, our_root().issue("client"), other.issue("server", &our_root()));
  EXPECT_THAT(impostor.ask(impostor.client.connect({}, "server"), {1}).text(),
              HasSubstr("certificate is not from our root"));
  EXPECT_THAT([&] { connect_early(impostor); },
              ThrowsMessage<std::runtime_error>(HasSubstr("not from our root")));

  Network misnamed({}, {}, 1, our_root().issue("client"), our_root().issue("other"));
  EXPECT_THAT(misnamed.ask(misnamed.client.connect({}, "server"), {1}).text(),
              HasSubstr("is for other, and not for server"));
  EXPECT_THAT([&] { connect_early(misnamed); }, ThrowsMessage<std::runtime_error>(HasSubstr("is for other")));

  Network stranger({}, {}, 1, other.issue("client", &our_root()));
  for (const u64 session : {stranger.client.connect({}, "server"), connect_early(stranger)})
    stranger.client.call(session, Bytes{1});
  stranger.run_for(100 * ms);
  EXPECT_EQ(stranger.ends.size(), 4);
  for (const auto& [rpc, end] : stranger.ends)
    EXPECT_THAT(end.text(), HasSubstr("refused us: its certificate is not from our root"));
  EXPECT_EQ(impostor.requests.size() + misnamed.requests.size() + stranger.requests.size(), 0);
}

TEST(SmtKeys, ATicketLastsAnHourAtMostAtBothEnds) {
  Network network;
  const Bytes ticket = network.server.ticket();
  network.step(3599'000 * ms);
  EXPECT_NE(network.server.ticket(), ticket);
  EXPECT_EQ(network.await(network.client.connect({}, network.client.prepare(ticket, "server", true))).kind,
            Event::Kind::ready);
  const u64 late = network.client.connect({}, network.client.prepare(ticket, "server", true));
  network.filter = [](const Header&, Bytes&) { return false; };
  network.step(1000 * ms);
  network.filter = nullptr;
  EXPECT_THAT(network.ask(late, {1}).text(), HasSubstr("SMT-ticket has expired"));
  EXPECT_THAT([&] { network.client.prepare(ticket, "server", true); },
              ThrowsMessage<std::runtime_error>(HasSubstr("expired")));

  const Bytes overlong = Ticket::issue(network.server_credentials, {}, network.calendar_s + 3600, 3601);
  EXPECT_THAT([&] { network.client.prepare(overlong, "server", true); },
              ThrowsMessage<std::runtime_error>(HasSubstr("more than an hour")));
}

TEST(SmtKeys, NoByteOfATicketCanChange) {
  Network network;
  const Bytes ticket = network.server.ticket();
  for (size_t index = 0; index < ticket.size(); ++index) {
    Bytes altered = ticket;
    altered[index] ^= 1;
    EXPECT_THROW(network.client.prepare(altered, "server", true), std::runtime_error) << index;
  }
}

TEST(SmtKeys, AReplayedFirstFlightIsRefused) {
  for (const bool forward_secret : {true, false}) {
    Network network;
    const u64 session = connect_early(network, forward_secret);
    network.ask(session, {1});
    const std::vector<Bytes> first_flight(network.history.begin(), network.history.begin() + 2);
    network.client.close(session);
    network.run_for(10'000 * ms);
    for (const u64 number : {session, session + 2}) {
      for (Bytes packet : first_flight) store_big(&packet[24], number), network.launch(packet);
      network.run_for(10 * ms);
      const Bytes& answer = network.history.back();
      EXPECT_THAT(std::string(answer.begin(), answer.end()), HasSubstr("its first flight is a replay"));
    }
    EXPECT_EQ(network.requests.size(), 1);
  }
}

TEST(SmtKeys, AClosedSessionsNumberIsNotGivenToAnother) {
  Network network;
  const u64 session = network.connect();
  const Bytes opening = network.history.front();
  network.client.close(session);
  network.run_for(10'000 * ms);
  network.launch(opening);
  network.run_for(10 * ms);
  EXPECT_THAT(std::string(network.history.back().begin(), network.history.back().end()),
              HasSubstr("number has been used"));
}

TEST(SmtKeys, HalfOpenSessionsGiveWayAndProvenOnesDoNot) {
  Network network({}, {.most_sessions = 2});
  network.filter = [](const Header& header, Bytes&) { return !header.from_server; };
  for (int count = 0; count < 5; ++count) {
    const u64 session = network.client.connect({}, "server");
    network.run_for(2 * ms);
    network.client.close(session);
  }
  network.filter = nullptr;
  const std::array sessions{network.connect(), network.connect()};
  EXPECT_THAT(network.await(network.connect()).text(), HasSubstr("room for no more"));
  for (const u64 session : sessions) EXPECT_TRUE(is_echo(network.ask(session, {1}), {1}));
}

}  // namespace
}  // namespace farseal::test
