// The clients' side of the RNIC's packet queue.
#pragma once

#include <optional>

#include "base/bytes.h"

namespace farseal::fabric {

inline constexpr size_t max_packet_bytes = 2032;

// Timestamps are nanoseconds of now_ns(), taken as the packet enters or leaves the queue.
class PacketPort {
 public:
  struct Received {
    size_t bytes;
    u64 timestamp_ns;
    u64 tag = 0;  // the one that its request was sent with
  };

  virtual u64 now_ns() = 0;
  // Returns the timestamp, or nothing if the server's queue is full. At most max_packet_bytes.
  virtual std::optional<u64> send(std::span<const u8> request, u64 tag = 0) = 0;
  virtual std::optional<Received> receive(std::span<u8, max_packet_bytes> reply) = 0;

 protected:
  ~PacketPort() = default;
};

// Shares the RNIC's polling loop, which never sleeps while a client is attached.
class PacketClient {
 public:
  virtual ~PacketClient() = default;
  // Does a few microseconds of work at most, since page transfers wait meanwhile.
  virtual void poll(PacketPort& port) = 0;
};

}  // namespace farseal::fabric
