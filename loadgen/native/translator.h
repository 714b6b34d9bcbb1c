// For requests that cannot be prepared whole, and replies that a digest cannot judge.
#pragma once

#include <cstring>

#include "apps/protocol.h"
#include "fabric/packets/packet_port.h"

namespace farseal::loadgen {

// Stands between one load loop and its port. It turns the loop's requests into what the server takes, and the
// server's replies into verdicts. It outlives a run, so it also sees the late replies of earlier ones.
class Translator : public fabric::PacketPort {
 public:
  virtual ~Translator() = default;

  fabric::PacketPort& over(fabric::PacketPort& port) {
    below_ = &port;
    return *this;
  }
  u64 now_ns() final { return below_->now_ns(); }

 protected:
  fabric::PacketPort& below() const { return *below_; }

 private:
  fabric::PacketPort* below_ = nullptr;
};

// Writes a reply with no body, which the loop counts as right or wrong if it expects none. Returns its
// length.
inline size_t write_verdict(const apps::Header& request, bool is_right, std::span<u8> reply) {
  const apps::Header verdict{apps::reply_magic, apps::protocol_version, request.operation,
                             is_right ? apps::Status::ok : apps::Status::failed, request.id};
  std::memcpy(reply.data(), &verdict, sizeof(verdict));
  return sizeof(verdict);
}

}  // namespace farseal::loadgen
