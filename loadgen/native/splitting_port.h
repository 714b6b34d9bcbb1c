// Sends the protocol's requests that are longer than a packet as parts.
#pragma once

#include <vector>

#include "apps/protocol.h"
#include "fabric/packets/packet_port.h"

namespace farseal::loadgen {

// The load loop keeps one of these below its translator, so both can send up to apps::max_request_bytes.
class SplittingPort final : public fabric::PacketPort {
 public:
  SplittingPort();

  fabric::PacketPort& over(fabric::PacketPort& port) {
    below_ = &port;
    return *this;
  }

  u64 now_ns() override { return below_->now_ns(); }
  // A request counts as sent with its first part. If the queue then fills, the other parts wait for
  // send_rest(), and no later request overtakes them.
  std::optional<u64> send(std::span<const u8> request, u64 tag) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override {
    return below_->receive(reply);
  }

  bool has_rest() const { return offset_ < waiting_.size(); }
  // Returns whether it sent any part.
  bool send_rest();

 private:
  std::optional<u64> send_part(std::span<const u8> request);

  fabric::PacketPort* below_ = nullptr;
  u64 token_;  // of the latest request
  u64 tag_ = 0;
  size_t offset_ = 0;
  std::vector<u8> waiting_;
};

}  // namespace farseal::loadgen
