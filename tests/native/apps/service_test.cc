// Whatever arrives, an application sees only requests within its limits.
#include "apps/service.h"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "apps/seeded_words.h"
#include "farseal.h"

namespace farseal::apps {
namespace {

class TenItems final : public Service {
 public:
  mutable int answered = 0;

 private:
  u64 items() const override { return 10; }
  u64 max_count(Operation operation) const override { return operation == Operation::scan ? 5 : 0; }

  Answer answer(const Request& request, u8*) const override {
    EXPECT_EQ(request.header.magic, request_magic);
    EXPECT_EQ(request.header.version, protocol_version);
    EXPECT_EQ(request.header.operation, Operation::scan);
    EXPECT_LT(request.index, 10);
    EXPECT_TRUE(request.count >= 1 && request.count <= 5);
    ++answered;
    return {Status::ok, 8};
  }
};

TEST(Service, DamagedRequestsNeverReachTheApplication) {
  const Request sound{{request_magic, protocol_version, Operation::scan, Status::ok, 42}, 9, 5};
  const TenItems service;
  std::mt19937_64 random(1);
  std::array<u8, FARSEAL_MAX_MESSAGE> reply{};
  int accepted = 0;
  for (int trial = 0; trial < 50'000; ++trial) {
    std::vector<u8> packet(sizeof(sound));
    std::memcpy(packet.data(), &sound, sizeof(sound));
    packet[random() % packet.size()] ^= 1 << random() % 8;
    if (random() % 4 == 0) packet.resize(random() % (2 * sizeof(sound)));

    const size_t reply_bytes = service.handle(packet.data(), packet.size(), reply.data());
    if (packet.size() < sizeof(Header)) {
      ASSERT_EQ(reply_bytes, 0);
      continue;
    }
    Header asked;
    Header header;
    std::memcpy(&asked, packet.data(), sizeof(asked));
    std::memcpy(&header, reply.data(), sizeof(header));
    ASSERT_EQ(header.magic, reply_magic);
    ASSERT_EQ(header.id, asked.id);
    ASSERT_EQ(reply_bytes, sizeof(Header) + (header.status == Status::ok ? 8 : 0));
    ASSERT_TRUE(header.status != Status::ok || packet.size() == sizeof(Request));
    accepted += header.status == Status::ok;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_EQ(service.answered, accepted);
}

TEST(Digest, NoticesOrderAndAPartialLastWord) {
  const std::array<u64, 2> words{seeded_word(1, 0), seeded_word(1, 1)};
  const std::array<u64, 2> swapped{words[1], words[0]};
  EXPECT_NE(Digest::of(words.data(), 16), Digest::of(swapped.data(), 16));
  EXPECT_NE(Digest::of(words.data(), 9), Digest::of(words.data(), 8));
  EXPECT_NE(Digest::of(words.data(), 9), Digest::of(words.data(), 16));
}

}  // namespace
}  // namespace farseal::apps
