// Requests of several packets, from the load loop to a service.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>

#include "apps/reassembler.h"
#include "tests/native/loadgen/fake_server.h"

namespace farseal::loadgen {
namespace {

using apps::Part;
using apps::Status;

constexpr size_t search_bytes = sizeof(Request) + apps::max_dimension * sizeof(float);
constexpr size_t parts = apps::parts_of(search_bytes);

// Answers with the digest of the query.
class Digester final : public apps::Service {
  u64 items() const override { return 1; }
  u64 max_count(apps::Operation /*operation*/) const override { return apps::max_dimension; }
  Answer search(std::span<const float> query, u8* body) const override {
    const u64 digest = apps::Digest::of(query.data(), query.size_bytes());
    std::memcpy(body, &digest, sizeof(digest));
    return {Status::ok, sizeof(digest)};
  }
};

class Queue final : public fabric::PacketPort {
 public:
  u64 now_ns() override { return 1; }
  std::optional<u64> send(std::span<const u8> packet, u64 /*tag*/) override {
    if (packets.size() == capacity) return std::nullopt;
    packets.emplace_back(packet.begin(), packet.end());
    return 1;
  }
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> packet) override {
    if (replies.empty()) return std::nullopt;
    const Received received{replies.back().size(), 1};
    std::ranges::copy(replies.back(), packet.begin());
    replies.pop_back();
    return received;
  }

  size_t capacity = 1000;
  std::vector<Packet> packets;
  std::vector<Packet> replies;
};

Packet search(u64 seed) {
  const Request request{{apps::request_magic, 1, apps::Operation::search, {}, 7}, 0, apps::max_dimension};
  Packet bytes(search_bytes);
  std::memcpy(bytes.data(), &request, sizeof(request));
  for (size_t at = 0; at < apps::max_dimension; ++at) {
    const auto component = static_cast<float>(seed * apps::max_dimension + at);
    std::memcpy(&bytes[sizeof(request) + at * sizeof(float)], &component, sizeof(float));
  }
  return bytes;
}

// As a client of its own would send it.
std::vector<Packet> split(const Packet& request) {
  Queue queue;
  SplittingPort().over(queue).send(request);
  return queue.packets;
}

class Parts : public testing::Test {
 protected:
  Packet handle(const Packet& packet) {
    Packet reply(fabric::max_packet_bytes);
    reply.resize(reassembler.handle(packet.data(), packet.size(), reply.data()));
    return reply;
  }
  std::vector<Packet> replies_to(std::span<const Packet> packets) {
    std::vector<Packet> replies;
    for (const Packet& packet : packets) {
      if (Packet reply = handle(packet); !reply.empty()) replies.push_back(std::move(reply));
    }
    return replies;
  }
  Packet right_reply(u64 seed) {
    Packet reply = handle(search(seed));
    EXPECT_EQ(reply.size(), sizeof(Header) + sizeof(u64));
    return reply;
  }

  Digester service;
  apps::Reassembler reassembler{service};
};

TEST_F(Parts, WhatFitsInAPacketGoesUnchanged) {
  Packet request = search(0);
  request.resize(fabric::max_packet_bytes);
  EXPECT_EQ(split(request), std::vector<Packet>{request});
  request.push_back(0);
  EXPECT_EQ(split(request).size(), 2);
}

TEST_F(Parts, ClientsWithOneIdAreKeptApartInAnyOrderOnManyThreads) {
  std::vector<Packet> packets;
  std::vector<Packet> expected;
  for (u64 client = 0; client < 200; ++client) {
    std::ranges::copy(split(search(client / 2)), std::back_inserter(packets));
    expected.push_back(right_reply(client / 2));
  }
  std::ranges::shuffle(packets, std::mt19937(1));
  std::array<std::vector<Packet>, 4> replies;
  {
    std::vector<std::jthread> threads;
    threads.reserve(replies.size());
    const size_t each = packets.size() / replies.size();
    for (size_t at = 0; at < replies.size(); ++at)
      threads.emplace_back(
          [&, at] { replies[at] = replies_to(std::span(packets).subspan(at * each, each)); });
  }
  std::vector<Packet> all;
  for (const auto& some : replies) all.insert(all.end(), some.begin(), some.end());
  std::ranges::sort(all);
  std::ranges::sort(expected);
  EXPECT_EQ(all, expected);
}

TEST_F(Parts, ADuplicateDoesNotStandInForALostPart) {
  const std::vector<Packet> packets = split(search(1));
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(replies_to(std::span(packets).subspan(1)).empty());
  EXPECT_EQ(handle(packets[0]), right_reply(1));
  EXPECT_TRUE(handle(packets[0]).empty());
}

TEST_F(Parts, OnlyTheOldestIncompleteRequestIsForgotten) {
  std::vector<std::vector<Packet>> requests;
  for (u64 seed = 0; seed <= apps::Reassembler::most_incomplete; ++seed)
    handle(requests.emplace_back(split(search(seed)))[0]);
  EXPECT_EQ(replies_to(std::span(requests[1]).subspan(1)), std::vector<Packet>{right_reply(1)});
  EXPECT_TRUE(replies_to(std::span(requests[0]).subspan(1)).empty());
}

TEST_F(Parts, AMisplacedPartIsRefused) {
  const Packet sound = split(search(0))[1];
  const auto with = [&](size_t offset, u32 value) {
    Packet packet = sound;
    std::memcpy(&packet[offset], &value, sizeof(value));
    return packet;
  };
  for (const Packet& packet :
       {with(offsetof(Part, offset), 1), with(offsetof(Part, offset), parts * apps::part_bytes),
        with(offsetof(Part, request_bytes), apps::max_request_bytes + 1),
        with(offsetof(Part, request_bytes), 0), Packet(sound.begin(), sound.end() - 1),
        Packet(sound.begin(), sound.begin() + sizeof(Header))}) {
    const Packet reply = handle(packet);
    ASSERT_EQ(reply.size(), sizeof(Header));
    EXPECT_EQ(reply[offsetof(Header, status)], static_cast<u8>(Status::bad_length));
  }
}

TEST_F(Parts, TheLoopGoesOnWhereAFullQueueStoppedItAndKeepsTheFirstStamp) {
  Packet requests;
  std::array<Slot, 3> slots{};
  for (u64 seed = 0; seed < slots.size(); ++seed) {
    std::ranges::copy(search(seed), std::back_inserter(requests));
    slots[seed].body_bytes = sizeof(u64);
    slots[seed].body_digest = apps::Digest::of(&right_reply(seed)[sizeof(Header)], sizeof(u64));
  }
  LoadLoop loop(
      {slots.size(), 100, ~u64{0}, ~u64{0}, 10, 10, search_bytes, requests.data(), slots.data(), false});
  loop.supply(slots.size(), true);
  Queue queue;
  queue.capacity = 5;
  size_t packets = 0;
  for (u64 round = 1; round < 100 && !loop.finished(); ++round) {
    loop.poll(queue);
    for (const Packet& packet : queue.packets) loop.stamp_sent(id_of(packet), id_of(packet), round);
    packets += queue.packets.size();
    queue.replies = replies_to(std::exchange(queue.packets, {}));
  }
  EXPECT_EQ(packets, slots.size() * parts);
  for (size_t at = 0; at < slots.size(); ++at) {
    EXPECT_EQ(slots[at].outcome, Outcome::right);
    EXPECT_EQ(slots[at].wire_sent_ns, 1 + at * parts / queue.capacity);
  }
}

}  // namespace
}  // namespace farseal::loadgen
