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
    u64 tag = 0;  // the tag that the request was sent with
  };

  virtual u64 now_ns() = 0;
  // Returns the timestamp, or nothing if the server's queue is full. The request must be at most
  // max_packet_bytes long.
  virtual std::optional<u64> send(std::span<const u8> request, u64 tag = 0) = 0;
  virtual std::optional<Received> receive(std::span<u8, max_packet_bytes> reply) = 0;

 protected:
  ~PacketPort() = default;
};

// A source of requests that runs inside the RNIC's polling loop.
class PacketClient {
 public:
  // A sleep that ends when the descriptor is readable, or after `longest_ns` at the latest.
  struct Rest {
    int descriptor;
    u64 longest_ns;
  };

  virtual ~PacketClient() = default;
  // Does a few microseconds of work at most, since page transfers wait meanwhile.
  virtual void poll(PacketPort& port) = 0;
  // Called when the RNIC is idle. Returns how the loop may sleep, or nullopt to keep the loop awake.
  virtual std::optional<Rest> rest(u64 /*now_ns*/) { return std::nullopt; }
};

}  // namespace farseal::fabric
