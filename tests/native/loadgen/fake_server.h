// An array server's packets, and a port whose clock and queues a test drives.
#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <vector>

#include "loadgen/native/load_loop.h"

namespace farseal::loadgen {

using apps::Header;
using apps::Request;
using Packet = std::vector<u8>;

inline u64 element(u64 index) { return 0x1234'5678'9abc'def0 + index; }

inline Packet reply_to(u64 id, u64 index) {
  const struct {
    Header header;
    u64 body;
  } reply{{apps::reply_magic, apps::protocol_version, apps::Operation::read, apps::Status::ok, id},
          element(index)};
  const auto* bytes = reinterpret_cast<const u8*>(&reply);
  return {bytes, bytes + sizeof(reply)};
}

inline Packet reply_to(const Request& request) { return reply_to(request.header.id, request.index); }

inline Request request_for(u64 index) {
  return {{apps::request_magic, apps::protocol_version, apps::Operation::read, {}, 0}, index, 1};
}

inline Slot slot_for(u64 index, u64 due_ns) {
  const u64 body = element(index);
  Slot slot{};
  slot.due_ns = due_ns;
  slot.body_bytes = sizeof(body);
  slot.body_digest = apps::Digest::of(&body, sizeof(body));
  return slot;
}

class FakePort final : public fabric::PacketPort {
 public:
  u64 now_ns() override { return clock_ns; }

  std::optional<u64> send(std::span<const u8> packet, u64 /*tag*/) override {
    if (requests.size() == capacity) return std::nullopt;
    EXPECT_EQ(packet.size(), sizeof(Request));
    std::memcpy(&requests.emplace_back(), packet.data(), sizeof(Request));
    return clock_ns;
  }

  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> packet) override {
    if (replies.empty()) return std::nullopt;
    const Received received{replies.front().size(), clock_ns};
    std::copy(replies.front().begin(), replies.front().end(), packet.begin());
    replies.pop_front();
    return received;
  }

  u64 clock_ns = 77'000;  // a run starts at no particular time
  size_t capacity = 64;
  std::deque<Request> requests;
  std::deque<Packet> replies;
};

}  // namespace farseal::loadgen
