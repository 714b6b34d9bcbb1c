#include "tests/native/roce/model_peer.h"

#include <gtest/gtest.h>

namespace farseal::roce::test {
namespace {

constexpr u8 ack = 0x1f;
constexpr u8 not_ready = 0x20;
constexpr u8 nak = 0x60;

}  // namespace

Bytes frame_of(const Station& from, const Station& to, const Envelope& envelope, std::span<const u8> header,
               std::span<const u8> payload) {
  Bytes frame(frame_overhead + header.size() + payload.size() + 3);
  frame.resize(build(frame.data(), from, to, 0, envelope, header, payload).size());
  return frame;
}

void ModelPeer::send(Opcode opcode, u32 sequence, u8 syndrome, std::span<const u8> payload) const {
  const Acknowledgement verdict{syndrome};
  transmit_(frame_of(responder_station, requester_station, {opcode, request.queue_pair, sequence},
                     bytes_of(verdict).first(opcode == Opcode::read_response_middle ? 0 : 4), payload));
}

void ModelPeer::send(const cm::Message& message) const {
  transmit_(frame_of(responder_station, requester_station, {Opcode::datagram, cm::queue_pair},
                     bytes_of(cm::Origin()), bytes_of(message)));
}

cm::Message ModelPeer::reply() const {
  const cm::Reply body{.queue_pair = queue_pair,
                       .first_sequence = first_sequence,
                       .reads_served = reads_served,
                       .answer = answer};
  return cm::Message::of(body, 0, own_number, peer_number);
}

void ModelPeer::receive(const cm::Message& message) {
  messages.push_back(message);
  const std::optional<cm::Request> asked = message.as<cm::Request>();
  if (!asked) return;
  if (std::exchange(peer_number, message.sender) != message.sender) {
    request = *asked;
    expected = first_sequence;
    remembered_.clear();
    rest_of_write_ = {};
    has_complained_ = is_in_error_ = false;
  }
  if (accepts) send(reply());
}

void ModelPeer::receive(const Packet& packet) {
  if (const std::optional<cm::Message> message = cm::message_in(packet)) return receive(*message);
  ASSERT_EQ(packet.envelope.queue_pair, queue_pair);
  if (is_in_error_) return;
  const u32 ahead = (packet.envelope.sequence - expected) & number_mask;
  if (ahead > number_mask / 2) return repeat(packet);
  if (ahead != 0) {
    if (!std::exchange(has_complained_, true)) send(Opcode::acknowledge, expected, nak);
    return;
  }
  has_complained_ = times_not_ready > 0;
  if (times_not_ready == 0) return execute(packet);
  --times_not_ready;
  send(Opcode::acknowledge, expected, not_ready | not_ready_code);
}

bool ModelPeer::allows(const RemoteAccess& access, u32 sequence) {
  is_in_error_ = access.key != good_key || !fits_within(access.address, access.length, memory.size());
  if (is_in_error_) send(Opcode::acknowledge, sequence, nak | Acknowledgement::access_error);
  return !is_in_error_;
}

void ModelPeer::execute(const Packet& packet) {
  const Opcode opcode = packet.envelope.opcode;
  std::span<const u8> body = packet.body;
  const bool begins = opcode != Opcode::write_middle && opcode != Opcode::write_last;
  ASSERT_EQ(begins, rest_of_write_.empty());
  if (begins) {
    const RemoteAccess access = take<RemoteAccess>(body).value();
    if (!allows(access, expected)) return;
    if (opcode == Opcode::read_request) {
      ASSERT_TRUE(body.empty());
      remembered_.push_back({expected, respond(expected, access), access.address});
      expected = (expected + remembered_.back().packets) & number_mask;
      if (remembered_.size() > reads_served) remembered_.pop_front();
      return;
    }
    rest_of_write_ = std::span(memory).subspan(access.address, access.length);
  }
  ASSERT_EQ(body.size(), std::min<size_t>(rest_of_write_.size(), mtu()));
  copy_bytes(body, rest_of_write_.data());
  rest_of_write_ = rest_of_write_.subspan(body.size());
  ASSERT_EQ(opcode == Opcode::write_last || opcode == Opcode::write_only, rest_of_write_.empty());
  if (packet.envelope.wants_ack) send(Opcode::acknowledge, expected, ack);
  expected = (expected + 1) & number_mask;
}

// A read that is no longer remembered gets no answer, so a requester with too many in flight gets stuck.
void ModelPeer::repeat(const Packet& packet) {
  if (packet.envelope.opcode != Opcode::read_request) return send(Opcode::acknowledge, expected - 1, ack);
  std::span<const u8> body = packet.body;
  const RemoteAccess access = take<RemoteAccess>(body).value();
  for (const Read& read : remembered_) {
    const u32 skipped = (packet.envelope.sequence - read.first) & number_mask;
    if (skipped >= read.packets) continue;
    ASSERT_EQ(access.address, read.address + skipped * mtu());
    ASSERT_EQ(respond(packet.envelope.sequence, access), read.packets - skipped);
  }
}

u32 ModelPeer::respond(u32 sequence, const RemoteAccess& access) {
  std::span<const u8> rest = std::span(memory).subspan(access.address, access.length);
  u32 packets = 0;
  for (; !rest.empty(); ++packets) {
    const std::span<const u8> payload = rest.first(std::min<size_t>(rest.size(), mtu()));
    rest = rest.subspan(payload.size());
    const Opcode first = rest.empty() ? Opcode::read_response_only : Opcode::read_response_first;
    const Opcode later = rest.empty() ? Opcode::read_response_last : Opcode::read_response_middle;
    send(packets == 0 ? first : later, sequence + packets, ack, payload);
  }
  return packets;
}

void Network::transmit(std::span<const u8> frame) {
  EXPECT_LE(frame.size(), frame_bytes_);
  sent.push_back(parse(frame).value().envelope);
  carry({frame.begin(), frame.end()});
}

void Network::carry(Bytes frame) {
  if (loses(parse(frame).value()) || happens(faults.loss)) return;
  if (happens(faults.damage)) frame[random() % frame.size()] ^= 1 << random() % 8;
  for (int copies = happens(faults.duplication) ? 2 : 1; copies > 0; --copies) {
    const u64 delay_ns = happens(faults.delay) ? random() % (us << random() % 14) : 0;
    on_the_way_.emplace(now_ns + latency_ns + delay_ns, frame);
  }
}

bool Network::run_until(const std::function<bool()>& condition, u64 most_ns) {
  for (const u64 end_ns = now_ns + most_ns; !condition();) {
    if (now_ns == end_ns || testing::Test::HasFatalFailure()) return false;
    const u64 arrival_ns = on_the_way_.empty() ? never : on_the_way_.begin()->first;
    now_ns = std::max(now_ns + 1, std::min({device.due_ns(), arrival_ns, end_ns}));
    while (!on_the_way_.empty() && on_the_way_.begin()->first <= now_ns) {
      const Bytes frame = std::move(on_the_way_.extract(on_the_way_.begin()).mapped());
      device.receive(frame, now_ns);
      const std::optional<Packet> packet = parse(frame);
      if (packet && packet->to == responder_station.address) peer.receive(*packet);
    }
    device.advance(now_ns);
  }
  return true;
}

}  // namespace farseal::roce::test
