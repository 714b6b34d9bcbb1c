#include <gtest/gtest.h>

#include <set>

#include "crypto/cpu_features.h"
#include "fabric/roce/icrc.h"
#include "tests/native/roce/model_peer.h"

namespace farseal::roce::test {
namespace {

TEST(RoceCrc, IsEthernets) {
  const Bytes digits{'1', '2', '3', '4', '5', '6', '7', '8', '9'};
  EXPECT_EQ(~crc_by_tables(~0U, digits), 0xcbf4'3926);
}

TEST(RoceCrc, EveryWayAgreesAtEveryLength) {
  std::mt19937 random(1);
  Bytes bytes(largest_mtu + 64);
  for (u8& byte : bytes) byte = random();
  for (size_t length = 0; length + 8 < bytes.size(); ++length) {
    const auto piece = std::span(bytes).subspan(length % 8, length);
    const u32 start = random();
    ASSERT_EQ(crc_by_shifts(start, piece), crc_by_tables(start, piece)) << length;
    if (!secure::cpu_features().pclmulqdq) continue;
    ASSERT_EQ(crc_by_multiplying(start, piece), crc_by_tables(start, piece)) << length;
  }
}

Bytes some_frame(const Bytes& payload) {
  return frame_of(responder_station, requester_station, {Opcode::read_response_middle, 77, 0xff'fffe, true},
                  {}, payload);
}

TEST(RocePacket, ComesBackWithoutEitherPadding) {
  for (Bytes payload; payload.size() < 9; payload.push_back(payload.size() + 1)) {
    Bytes frame = some_frame(payload);
    EXPECT_EQ(frame.size(), 58 + round_up(payload.size(), 4));
    frame.resize(80, 0xee);
    const Packet packet = parse(frame).value();
    EXPECT_EQ(Bytes(packet.body.begin(), packet.body.end()), payload);
    EXPECT_EQ(packet.from.address, responder_station.address);
    EXPECT_EQ(packet.envelope.queue_pair, 77);
    EXPECT_EQ(packet.envelope.sequence, 0xff'fffe);
  }
}

TEST(RocePacket, OnlyWhatARouterChangesMayChange) {
  const Bytes frame = some_frame(Bytes(101, 7));
  // After the MACs: type of service, time to live, the two checksums, and the congestion marks.
  const std::set<size_t> variant{15, 22, 24, 25, 40, 41, 46};
  for (size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    Bytes changed = frame;
    changed[bit / 8] ^= 1 << bit % 8;
    EXPECT_EQ(parse(changed).has_value(), bit / 8 < 12 || variant.contains(bit / 8)) << bit;
  }
  for (size_t length = 0; length < frame.size(); ++length)
    EXPECT_FALSE(parse(std::span(frame).first(length)));
}

}  // namespace
}  // namespace farseal::roce::test
