#include <gtest/gtest.h>

#include <numeric>

#include "tests/native/smt/network.h"

namespace farseal::test {
namespace {

using namespace smt;

Bytes from_hex(std::string_view hex) {
  Bytes bytes;
  for (size_t at = 0; at < hex.size(); at += 2)
    bytes.push_back(static_cast<u8>(std::stoi(std::string(hex.substr(at, 2)), nullptr, 16)));
  return bytes;
}

Secret secret_of(std::string_view hex) {
  Secret secret(hex.size() / 2);
  copy_bytes(from_hex(hex), secret.bytes().data());
  return secret;
}

// RFC 8448, section 3.
TEST(SmtRecords, AreTls13s) {
  Bytes plain(50);
  std::iota(plain.begin(), plain.end(), 0);
  for (const auto& [raw, iv, sequence, expected] :
       {std::tuple{"17422dda596ed5d9acd890e3c63f5051", "5b78923dee08579033e523d9", 0,
                   "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b46b395bd54a9a2"
                   "0441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4"},
        {"9f02283b6c9c07efc26bb9f2ac92e356", "cf782b88dd83549aadf1e984", 1,
         "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90e6dffc602dcb501a59a8fcc"
         "49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d"}}) {
    RecordKey key(Suite::aes_128_gcm, secret_of(raw), secret_of(iv));
    Bytes records = frame_records(plain, {});
    key.seal(records, sequence);
    EXPECT_EQ(records, from_hex(expected));
    Bytes opened;
    EXPECT_TRUE(key.open(from_hex(expected), sequence, opened).empty());
    EXPECT_EQ(opened, plain);
    EXPECT_FALSE(key.open(from_hex(expected), sequence + 1, opened).empty());
  }
  const RecordKey derived(Suite::aes_128_gcm,
                          secret_of("9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5"));
  EXPECT_TRUE(std::ranges::equal(derived.key.bytes(), from_hex("17422dda596ed5d9acd890e3c63f5051")));
  EXPECT_TRUE(std::ranges::equal(derived.iv.bytes(), from_hex("5b78923dee08579033e523d9")));
}

TEST(SmtRecords, CountWithinTheirMessageAndNoOther) {
  RecordKey key(Suite::aes_256_gcm, Secret(48));
  Bytes records = frame_records(Bytes(3 * record_capacity, 7), {});
  EXPECT_EQ(key.seal(records, sequence_number(5)), 0x5'0003);
  Bytes opened;
  EXPECT_TRUE(key.open(std::span(records).last(full_record_bytes), sequence_number(5, 2), opened).empty());
  EXPECT_EQ(key.open(records, sequence_number(6), opened).size(), 3);
  std::swap_ranges(records.data(), &records[full_record_bytes], &records[full_record_bytes]);
  EXPECT_EQ(key.open(records, sequence_number(5), opened).size(), 2);
  EXPECT_TRUE(opened.empty());
}

TEST(SmtRecords, PaddingHidesTheLengthAndComesOff) {
  Network network({.pad_to = 40'000}, {.pad_to = 512});
  const u64 session = network.connect();
  for (const size_t size : {0, 1, 300, 16'384, 39'000, 1 << 20}) {
    const Bytes request(size);  // zeros, like the padding
    network.history.clear();
    EXPECT_TRUE(is_echo(network.ask(session, request), request));
    if (size > 300) continue;
    for (const Bytes& packet : network.history) {
      const Header header = parse_packet(packet)->header;
      if (header.type != Type::data || header.content != Content::sealed) continue;
      EXPECT_EQ(header.length, header.from_server ? 512 + record_overhead : 40'000 + 3 * record_overhead);
    }
  }
}

TEST(SmtRecords, AMessageCutAtARecordsEndIsNotTakenForWhole) {
  Network network;
  const u64 session = network.connect();
  network.filter = [](const Header& header, Bytes& packet) {
    if (header.type != Type::data || header.length <= full_record_bytes) return true;
    store_big<u32>(&packet[8], full_record_bytes);
    packet.resize(std::min(packet.size(), header_bytes + full_record_bytes -
                                              std::min<size_t>(header.offset, full_record_bytes)));
    return header.offset < full_record_bytes;
  };
  EXPECT_EQ(network.ask(session, Bytes(20'000)).kind, Event::Kind::failure);
  EXPECT_TRUE(network.requests.empty());
}

TEST(SmtRecords, ANoticeCannotPassForARequest) {
  Network network;
  const u64 session = network.connect();
  size_t disguised = 0;
  network.filter = [&](const Header& header, Bytes& packet) {
    if (header.content == Content::notice) packet[15] = static_cast<u8>(Content::sealed), ++disguised;
    return true;
  };
  network.ask(session, {1});
  network.run_for(200 * ms);
  EXPECT_EQ(disguised, 1);
  EXPECT_EQ(network.requests.size(), 1);
}

TEST(SmtRecords, KeysChangeBeforeTheIdsRunOutAndOldOnesAreWiped) {
  KeyLine line(Suite::aes_128_gcm, Secret(32), most_id_bits);
  const std::weak_ptr<RecordKey> first = line.key_for(2);
  constexpr u64 ids = u64{1} << most_id_bits;
  EXPECT_EQ(line.key_for(ids - 1), first.lock());
  EXPECT_FALSE(std::ranges::equal(line.key_for(ids)->key.bytes(), first.lock()->key.bytes()));
  EXPECT_EQ(line.key_for(~u64{0}), nullptr);
  line.note_highest(ids + id_window);
  EXPECT_TRUE(first.expired());
  EXPECT_EQ(line.key_for(2), nullptr);
}

TEST(SmtOffload, TheRnicSealsWithAContextForEachQueueAndAResyncForEachMessage) {
  Network network({.offloads = true}, {.offloads = true});
  const u64 session = network.connect();
  std::map<u64, Bytes> sent;
  for (size_t index = 0; index < 600; ++index) {
    const Bytes request = network.random_bytes(index % 100 == 0 ? 100'000 : index);
    sent[network.client.call(session, request).value()] = request;
  }
  for (const auto& [id, request] : sent) EXPECT_TRUE(is_echo(network.await(session, id), request));
  for (const smt::Endpoint* each : {&network.client, &network.server}) {
    const RecordOffload::Counts& counts = each->offload()->counts();
    EXPECT_EQ(std::tuple(counts.contexts, counts.resyncs, counts.segments),
              std::tuple(RecordNic::queue_count, 600, 612));
  }
}

TEST(SmtOffload, MoreKeysThanContextsTakeTurns) {
  Network network({.offloads = true}, {.offloads = true});
  std::vector<u64> sessions(RecordNic::contexts_per_queue + 2);
  for (u64& session : sessions) session = network.connect();
  for (int round = 0; round < 5; ++round) {
    for (const u64 session : sessions) ASSERT_TRUE(is_echo(network.ask(session, {1, 2}), {1, 2}));
  }
}

TEST(SmtOffload, WithoutAResyncTheContextCountsOn) {
  const auto nic = std::make_unique<RecordNic>();
  RecordKey key(Suite::aes_128_gcm, Secret(32));
  std::array<Bytes, 2> segments{frame_records(Bytes{1}, {}), frame_records(Bytes{2}, {})};
  using Kind = RecordNic::Descriptor::Kind;
  RecordNic::Queue& queue = nic->queues[1];
  queue.ring[0] = {.kind = Kind::install, .suite = key.suite, .key = key.key, .iv = key.iv};
  queue.ring[1] = {.kind = Kind::resync, .sequence = sequence_number(9)};
  queue.ring[2] = {.kind = Kind::segment, .records = segments[0]};
  queue.ring[3] = {.kind = Kind::segment, .records = segments[1]};
  queue.posted = 4;
  EXPECT_TRUE(nic->poll());
  Bytes opened;
  EXPECT_TRUE(key.open(segments[1], sequence_number(9, 1), opened).empty());
  EXPECT_FALSE(key.open(segments[1], sequence_number(10), opened).empty());
}

}  // namespace
}  // namespace farseal::test
