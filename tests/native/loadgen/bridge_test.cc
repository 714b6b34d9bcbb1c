// The bridge between loopback sockets and a packet queue that the test serves.
#include "fabric/packets/bridge.h"

#include <gtest/gtest.h>
#include <netinet/udp.h>
#include <poll.h>

#include <deque>
#include <memory>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"

namespace farseal::udp {
namespace {

constexpr u64 second = 1'000'000'000;

// Its replies are its requests, newest first.
class EchoQueue final : public fabric::PacketPort {
 public:
  u64 now_ns() override { return clock_ns += 10'000; }

  std::optional<u64> send(std::span<const u8> packet, u64 tag) override {
    if (packets.size() == capacity) return std::nullopt;
    packets.emplace_front(std::string(packet.begin(), packet.end()), tag);
    return clock_ns;
  }

  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> packet) override {
    if (!answering || packets.empty()) return std::nullopt;
    const auto [text, tag] = packets.front();
    packets.pop_front();
    std::copy(text.begin(), text.end(), packet.begin());
    return Received{text.size(), clock_ns, tag};
  }

  u64 clock_ns = 100 * second;
  size_t capacity = 8;
  bool answering = false;
  std::deque<std::pair<std::string, u64>> packets;
};

bool becomes_readable(const posix::Descriptor& socket) {
  pollfd wanted{socket.get(), POLLIN, 0};
  return poll(&wanted, 1, 10'000) == 1;
}

class BridgeTest : public testing::Test {
 protected:
  BridgeTest() {
    address.v4.sin_family = AF_INET;
    address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof(address.v4);
    posix::checked(bind(server.get(), &address.any, length), "bind");
    posix::checked(getsockname(server.get(), &address.any, &length), "read the port");
    bridge = std::make_unique<Bridge>(server.get());
  }

  posix::Descriptor client_sending(const std::string& text) {
    posix::Descriptor client(socket(AF_INET, SOCK_DGRAM, 0));
    posix::checked(sendto(client.get(), text.data(), text.size(), 0, &address.any, sizeof(address.v4)),
                   "send");
    EXPECT_TRUE(becomes_readable(server));
    bridge->poll(queue);
    return client;
  }

  static std::string reply_at(const posix::Descriptor& client) {
    if (!becomes_readable(client)) return "no reply";
    std::string text(4096, '\0');
    text.resize(posix::checked(recv(client.get(), text.data(), text.size(), 0), "receive"));
    return text;
  }

  posix::Descriptor server{socket(AF_INET, SOCK_DGRAM, 0)};
  Address address{};
  EchoQueue queue;
  std::unique_ptr<Bridge> bridge;
};

TEST_F(BridgeTest, EachReplyGoesToItsOwnClient) {
  const std::array<std::string, 3> texts{"one", "", std::string(fabric::max_packet_bytes, 'x')};
  std::vector<posix::Descriptor> clients(texts.size());
  for (size_t index = 0; index < texts.size(); ++index) clients[index] = client_sending(texts[index]);
  queue.answering = true;
  bridge->poll(queue);
  for (size_t index = 0; index < texts.size(); ++index) EXPECT_EQ(reply_at(clients[index]), texts[index]);
  EXPECT_EQ(bridge->counters().replies, texts.size());
}

TEST_F(BridgeTest, InterleavedRepliesOfOneSizeStillGoToTheirOwnClients) {
  const std::array<posix::Descriptor, 2> clients{client_sending("a0"), client_sending("b0")};
  const u64 b_tag = queue.packets[0].second;
  const u64 a_tag = queue.packets[1].second;
  queue.packets = {{"a0", a_tag}, {"b0", b_tag}, {"a1", a_tag}, {"b1", b_tag}, {"a", a_tag}, {"a3", a_tag}};
  queue.answering = true;
  bridge->poll(queue);
  for (const char* text : {"a0", "a1", "a", "a3"}) EXPECT_EQ(reply_at(clients[0]), text);
  for (const char* text : {"b0", "b1"}) EXPECT_EQ(reply_at(clients[1]), text);
  EXPECT_EQ(bridge->counters().replies, 6);
}

TEST_F(BridgeTest, CoalescedRequestsAreQueuedAndCountedOneByOne) {
  queue.capacity = 3;
  const posix::Descriptor client(socket(AF_INET, SOCK_DGRAM, 0));
  const int segment_bytes = 2;
  posix::checked(setsockopt(client.get(), SOL_UDP, UDP_SEGMENT, &segment_bytes, sizeof(int)), "segment");
  posix::checked(sendto(client.get(), "aabbccd", 7, 0, &address.any, sizeof(address.v4)), "send");
  ASSERT_TRUE(becomes_readable(server));
  bridge->poll(queue);
  ASSERT_EQ(queue.packets.size(), 3);
  EXPECT_EQ(queue.packets[2].first + "," + queue.packets[1].first + "," + queue.packets[0].first, "aa,bb,cc");
  EXPECT_EQ(bridge->counters().received, 4);
  EXPECT_EQ(bridge->counters().queue_full, 1);
}

TEST_F(BridgeTest, WhatCannotBeQueuedIsDroppedAndCounted) {
  queue.capacity = 1;
  for (const size_t bytes : {fabric::max_packet_bytes + 1, size_t{1}, size_t{2}, size_t{3}}) {
    client_sending(std::string(bytes, 'x'));
  }
  EXPECT_EQ(queue.packets.front().first, "x");
  EXPECT_EQ(bridge->counters().received, 4);
  EXPECT_EQ(bridge->counters().oversized, 1);
  EXPECT_EQ(bridge->counters().queue_full, 2);
}

TEST_F(BridgeTest, AReplyWithAnUnknownTagIsDropped) {
  queue.packets = {{"stray", 0}, {"stray", 99}};
  queue.answering = true;
  bridge->poll(queue);
  EXPECT_EQ(bridge->counters().replies_dropped, 2);
  EXPECT_EQ(bridge->counters().replies, 0);
}

TEST_F(BridgeTest, ItRestsWhenIdleEvenIfARequestWasNeverAnswered) {
  EXPECT_TRUE(bridge->rest(queue.clock_ns));
  client_sending("shed");
  EXPECT_FALSE(bridge->rest(queue.clock_ns + second / 100));
  const auto rest = bridge->rest(queue.clock_ns + second / 10).value_or(Bridge::Rest{-1, 0});
  EXPECT_EQ(rest.descriptor, server.get());
  EXPECT_LT(rest.longest_ns, second / 100);
}

TEST(PeerTableTest, ATagNamesItsPeerOrNobody) {
  const auto peer = [](u32 number) {
    Peer made{};
    made.address.v4.sin_addr.s_addr = number;
    return made;
  };
  PeerTable table;
  const u64 first = table.tag_of(peer(0));
  EXPECT_EQ(table.tag_of(peer(0)), first);
  for (u32 number = 1; number <= 2 * PeerTable::capacity; ++number) {
    const u64 tag = table.tag_of(peer(number));
    ASSERT_EQ(table.find(tag)->bytes(), peer(number).bytes());
    const Peer* oldest = table.find(first);
    ASSERT_EQ(oldest != nullptr, number < PeerTable::capacity);
    ASSERT_TRUE(oldest == nullptr || oldest->bytes() == peer(0).bytes());
  }
}

}  // namespace
}  // namespace farseal::udp
