#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "tests/native/smt/network.h"

namespace farseal::test {
namespace {

using namespace smt;

struct Tally {
  size_t echoed = 0;
  size_t failed = 0;
};

// Every RPC ends once, whole or in a failure with a reason, and the server sees each at most once.
Tally put_load(Network& network, u64 session, size_t count) {
  std::map<u64, Bytes> sent;
  for (size_t index = 0; index < count && network.client.has_session(session); ++index) {
    const Bytes request =
        network.random_bytes(index == 7 ? largest_message : network.random() % (1 << network.random() % 18));
    sent[network.client.call(session, request).value()] = request;
    if (index % 8 == 0) network.run_for(ms);
  }
  Tally tally;
  for (const auto& [id, request] : sent) {
    const Event& end = network.await(session, id);
    EXPECT_TRUE(is_echo(end, request) || (end.kind == Event::Kind::failure && !end.text().empty()));
    ++(end.kind == Event::Kind::failure ? tally.failed : tally.echoed);
  }
  network.weather = {};
  network.run_for(7000 * ms);
  std::set<u64> seen;
  for (const Event& request : network.requests) {
    EXPECT_TRUE(seen.insert(request.rpc.id).second);
    EXPECT_TRUE(std::ranges::equal(request.bytes(), sent.at(request.rpc.id)));
  }
  EXPECT_EQ(network.repeats, 0);
  EXPECT_EQ(network.client.transport().held_bytes() + network.server.transport().held_bytes(), 0);
  return tally;
}

class Seeded : public testing::TestWithParam<u64> {};
INSTANTIATE_TEST_SUITE_P(Smt, Seeded, testing::Range<u64>(1, 7));

TEST_P(Seeded, EveryMessageArrivesOnceAndWholeOnABadNetwork) {
  Network network(
      {.suite = GetParam() % 2 == 0 ? Suite::aes_128_gcm : Suite::aes_256_gcm, .id_bits = fewest_id_bits}, {},
      GetParam());
  network.weather = {.lost = 0.1, .duplicated = 0.05, .replayed = 0.05, .jitter_ns = 2 * ms};
  const u64 session =
      GetParam() % 3 == 0
          ? network.client.connect({}, network.client.prepare(network.server.ticket(), "server", true))
          : network.client.connect({}, "server");
  network.await(session);
  network.weather.altered = 0.02;
  EXPECT_EQ(put_load(network, session, 400).echoed, 400);
}

TEST_P(Seeded, OrFailsClearlyOnAWorseOne) {
  Network network({}, {}, GetParam());
  const u64 session = GetParam() % 2 == 0 ? network.connect() : network.client.connect({}, "server");
  network.weather = {.lost = 0.3, .duplicated = 0.1, .altered = 0.3, .replayed = 0.1, .jitter_ns = 20 * ms};
  const Tally tally = put_load(network, session, GetParam() % 2 == 0 ? 40 : 7);
  EXPECT_GT(tally.echoed + tally.failed, 0);
}

TEST(SmtTransport, ShortMessagesOvertakeLongOnes) {
  Network network;
  const u64 session = network.connect();
  std::vector<u64> ids;
  for (const size_t size : {1 << 20, 600'000, 300'000, 50'000, 10})
    ids.push_back(network.client.call(session, Bytes(size)).value());
  network.await(session, ids.front());
  std::ranges::reverse(ids);
  EXPECT_EQ(network.order, ids);
}

TEST(SmtTransport, ALostMessageHoldsUpNoOther) {
  Network network;
  const u64 session = network.connect();
  const u64 lost = network.client.call(session, Bytes(10)).value();
  network.filter = [&](const Header& header, Bytes&) { return header.rpc.id != lost; };
  const u64 start_ns = network.now_ns;
  EXPECT_TRUE(is_echo(network.ask(session, {1}), {1}));
  EXPECT_LT(network.now_ns - start_ns, 2 * ms);
  EXPECT_EQ(network.await(session, lost).text(), no_answer);
  EXPECT_TRUE(is_echo(network.ask(session, {2}), {2}));
}

TEST(SmtTransport, OnlyWhatIsGrantedIsSent) {
  Network network;
  const u64 session = network.connect();
  u32 granted = unscheduled_bytes;
  size_t grants = 0;
  network.filter = [&](const Header& header, Bytes&) {
    if (header.from_server && header.type == Type::grant) granted = header.offset, ++grants;
    EXPECT_TRUE(header.from_server || header.type != Type::data || header.offset < granted);
    return true;
  };
  EXPECT_EQ(network.ask(session, Bytes(largest_message)).kind, Event::Kind::response);
  EXPECT_GT(grants, 10);
  EXPECT_EQ(network.client.transport().resent_packets(), 0);
  EXPECT_THROW(network.client.call(session, Bytes(largest_message + 1)), std::runtime_error);
}

TEST(SmtTransport, ASlowRpcOutlastsTheTimeoutItsKeyAndTheWindow) {
  Network network({.id_bits = fewest_id_bits});
  const u64 session = network.connect();
  network.echoes = false;
  const u64 slow = network.client.call(session, Bytes{1}).value();
  network.run_for(20'000 * ms);
  network.echoes = true;
  for (u64 count = 0; count < id_window + 1000; count += 500) {
    for (int index = 0; index < 499; ++index) network.client.call(session, {}).value();
    ASSERT_TRUE(is_echo(network.ask(session, {}), {}));
  }
  EXPECT_TRUE(network.server.respond({session, slow}, Bytes{2}));
  EXPECT_FALSE(network.server.respond({session, slow}, Bytes{3}));
  EXPECT_TRUE(is_echo(network.await(session, slow), {2}));
}

TEST(SmtTransport, ADeadlineEndsAnRpcThatIsNeverAnswered) {
  Network network({.limits = {.deadline_ns = 8000 * ms}});
  const u64 session = network.connect();
  network.echoes = false;
  EXPECT_THAT(network.ask(session, {1}).text(), testing::HasSubstr("deadline"));
}

TEST(SmtTransport, AnIdIsAcceptedOnceHoweverLateItsReplay) {
  Network network;
  const u64 session = network.connect();
  network.ask(session, {1});
  network.ask(session, Bytes(5000));
  const std::vector<Bytes> recorded = network.history;
  for (const u64 pause_ns : {ms, 10'000 * ms, 600'000 * ms}) {
    network.run_for(pause_ns);
    for (const Bytes& packet : recorded) network.launch(packet);
    network.run_for(10 * ms);
  }
  EXPECT_TRUE(is_echo(network.ask(session, {3}), {3}));
  network.client.close(session);
  network.run_for(10 * ms);
  EXPECT_EQ(network.server.peer_name(session), "");
  for (const Bytes& packet : recorded) network.launch(packet), network.run_for(ms);
  EXPECT_EQ(network.requests.size(), 3);
}

TEST(SmtTransport, UnfinishedMessagesTakeBoundedMemoryAndThenNone) {
  constexpr u64 budget = 4 * mib;
  Network network({}, {.limits = {.budget_bytes = budget}});
  const u64 session = network.connect();
  u64 most_held = 0;
  for (u64 index = 0; index < 5000; ++index) {
    const bool is_stranger = index % 4 == 0;
    const RpcId rpc = is_stranger ? RpcId{index, 0} : RpcId{session, 1000 + index};
    network.send({},
                 {Type::data, false, is_stranger ? Content::handshake : Content::sealed, rpc, 0,
                  is_stranger ? 60'000 : largest_on_wire},
                 Bytes(payload_bytes));
    network.step(100'000);
    most_held = std::max(most_held, network.server.transport().held_bytes());
  }
  EXPECT_GT(most_held, budget / 2);
  EXPECT_LE(most_held, 3 * budget / 2);
  EXPECT_TRUE(is_echo(network.ask(session, {1}), {1}));
  network.run_for(6000 * ms);
  EXPECT_EQ(network.server.transport().held_bytes(), 0);
  EXPECT_EQ(network.ask(session, Bytes(largest_message)).kind, Event::Kind::response);
}

TEST(SmtTransport, StrangersCrowdOutNoSessionAndDrawLittleTraffic) {
  Network network({}, {.limits = {.budget_bytes = 4 * mib}});
  const u64 session = network.connect();
  for (u64 number = 0; number < 2000; number += 2)
    network.send({}, {Type::data, false, Content::handshake, {number, 0}, 0, 60'000}, Bytes(payload_bytes));
  const u64 start_ns = network.now_ns;
  EXPECT_TRUE(is_echo(network.ask(session, Bytes(5000)), Bytes(5000)));
  EXPECT_LT(network.now_ns - start_ns, 10 * ms);

  size_t answers = 0;
  network.filter = [&](const Header& header, Bytes&) {
    return answers += header.from_server && header.type == Type::data, true;
  };
  for (const u32 size : {4U, u32{opening_bytes}}) {
    Bytes opening{static_cast<u8>(Opening::ticket), most_id_bits};
    opening.resize(size);
    network.send({}, {Type::data, false, Content::handshake, {size + 1, 0}, 0, size}, opening);
    network.run_for(ms);
    for (int count = 0; count < 100; ++count)
      network.send({}, {Type::resend, false, Content::handshake, {size + 1, 0}, 0, 1400}, {}),
          network.run_for(ms);
    EXPECT_EQ(answers, size == 4 ? 0 : 9);
  }
}

TEST(SmtTransport, ACallersPauseIsNotTheServersSilence) {
  Network network;
  const u64 session = network.client.connect({}, "server");
  network.step(60'000 * ms);
  const u64 id = network.client.call(session, Bytes{1}).value();
  network.step(60'000 * ms);
  EXPECT_TRUE(is_echo(network.await(session, id), {1}));
}

TEST(SmtTransport, RequestsWaitWhileLargeResponsesAreUnconfirmed) {
  Network network({}, {.limits = {.budget_bytes = 4 * mib}});
  const u64 session = network.connect();
  network.fixed_response = Bytes(largest_message);
  std::vector<u64> ids(24);
  for (u64& id : ids) id = network.client.call(session, {}).value();
  for (const u64 id : ids) EXPECT_EQ(network.await(session, id).bytes().size(), largest_message);
}

TEST(SmtTransport, AFullServerMakesItsClientWaitAndAFullClientItsCaller) {
  Network network({}, {.limits = {.budget_bytes = 4 * mib}});
  const u64 session = network.connect();
  network.echoes = false;
  std::vector<u64> ids;
  while (const std::optional<u64> id = network.client.call(session, Bytes(largest_message)))
    ids.push_back(*id);
  EXPECT_EQ(ids.size(), 32);
  network.run_for(10'000 * ms);
  EXPECT_LE(network.server.transport().held_bytes(), 9 * mib);
  EXPECT_TRUE(network.order.empty());
  for (const Event& request : network.requests) network.server.respond(request.rpc, {});
  network.echoes = true;
  for (const u64 id : ids) EXPECT_EQ(network.await(session, id).kind, Event::Kind::response);
}

}  // namespace
}  // namespace farseal::test
