// Batches between two loopback sockets, with and without the kernel's offloads at each end.
#include "fabric/packets/datagram_batch.h"

#include <gtest/gtest.h>
#include <poll.h>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"

namespace farseal::udp {
namespace {

using Packets = std::vector<std::vector<u8>>;

// Its parameter says whether the sender can segment, and whether the receiver coalesces.
class DatagramBatchTest : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  DatagramBatchTest() {
    Address address{};
    address.v4.sin_family = AF_INET;
    address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof(address.v4);
    posix::checked(bind(receiver.get(), &address.any, length), "bind");
    posix::checked(getsockname(receiver.get(), &address.any, &length), "read the port");
    posix::checked(connect(sender.get(), &address.any, length), "connect");
    const int no_checksums = segments ? 0 : 1;  // the kernel refuses to segment without them
    posix::checked(setsockopt(sender.get(), SOL_SOCKET, SO_NO_CHECK, &no_checksums, sizeof(int)), "set");
    allow_coalescing(receiver.get(), coalesces);
  }

  // Checks that datagrams of those sizes arrive as they were. Returns how many messages the kernel took.
  size_t messages_for(const std::vector<size_t>& sizes) {
    Packets packets;
    for (const size_t bytes : sizes) {
      EXPECT_TRUE(batch.has_room());
      batch.add(packets.emplace_back(bytes, static_cast<u8>(packets.size())));
    }
    size_t messages = 0;
    while (!batch.empty()) {
      const SendBatch::Attempt attempt = batch.send();
      if (attempt.error != 0) throw std::system_error(attempt.error, std::generic_category());
      messages += attempt.sent.size();
    }
    EXPECT_EQ(receive(packets.size()), packets);
    return messages;
  }

  Packets receive(size_t count) {
    Packets packets;
    ReceiveBatch received(4);
    for (pollfd wanted{receiver.get(), POLLIN, 0}; packets.size() < count && poll(&wanted, 1, 10'000) == 1;) {
      const int messages = received.receive(receiver.get());
      for (int message = 0; message < messages; ++message) {
        const Datagrams datagrams = received.datagrams(message);
        for (size_t index = 0; index < datagrams.count(); ++index) {
          packets.emplace_back(datagrams[index].begin(), datagrams[index].end());
        }
      }
    }
    return packets;
  }

  const bool segments = std::get<0>(GetParam());
  const bool coalesces = std::get<1>(GetParam());
  posix::Descriptor sender{socket(AF_INET, SOCK_DGRAM, 0)};
  posix::Descriptor receiver{socket(AF_INET, SOCK_DGRAM, 0)};
  SendBatch batch{sender.get(), 80};
};

TEST_P(DatagramBatchTest, DatagramsOfMixedSizesKeepTheirBoundsAndOrder) {
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(messages_for({32, 32, 20, 20, 0, 0, 24, 1040, 1040, 32, 32}), segments ? 7 : 11);
  }
}

TEST_P(DatagramBatchTest, AMessageStaysWithinTheKernelsLimits) {
  EXPECT_EQ(messages_for(std::vector<size_t>(70, 32)), segments ? 2 : 70);
  EXPECT_EQ(messages_for(std::vector<size_t>(33, fabric::max_packet_bytes)), segments ? 2 : 33);
}

INSTANTIATE_TEST_SUITE_P(Offloads, DatagramBatchTest, testing::Combine(testing::Bool(), testing::Bool()));

}  // namespace
}  // namespace farseal::udp
