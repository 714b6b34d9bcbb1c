// A queue of packets, in memory shared by its one producer and one consumer.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "fabric/packets/packet_port.h"

namespace farseal::fabric {

// A tag says whom a request is from. It means nothing to the server, which returns it with the reply.
struct PacketHeader {
  u64 size = 0;
  u64 tag = 0;
};

template <size_t Capacity>
class BasicPacketRing {
 public:
  // Only the producer may call has_room() and push().
  bool has_room() {
    if (produced_.load(std::memory_order_relaxed) - consumed_seen_ <= Capacity - largest_record) return true;
    consumed_seen_ = consumed_.load(std::memory_order_acquire);
    return produced_.load(std::memory_order_relaxed) - consumed_seen_ <= Capacity - largest_record;
  }

  [[nodiscard]] bool push(std::span<const u8> packet, u64 tag = 0) {
    if (packet.size() > max_packet_bytes || !has_room()) return false;
    const u64 position = produced_.load(std::memory_order_relaxed);
    const PacketHeader header{packet.size(), tag};
    __builtin_memcpy(record(position), &header, sizeof(header));
    std::copy(packet.begin(), packet.end(), record(position) + sizeof(header));
    pushes_.store(pushes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    produced_.store(position + record_bytes(header.size), std::memory_order_release);
    return true;
  }

  // Any thread may call empty().
  bool empty() const {
    return consumed_.load(std::memory_order_relaxed) == produced_.load(std::memory_order_acquire);
  }

  // Only the consumer may call backlog() and pop().
  u64 backlog() const { return pushes_.load(std::memory_order_relaxed) - pops_; }

  std::optional<PacketHeader> pop(std::span<u8, max_packet_bytes> packet) {
    if (empty()) return std::nullopt;
    const u64 position = consumed_.load(std::memory_order_relaxed);
    const auto* shared = reinterpret_cast<volatile PacketHeader*>(record(position));
    const PacketHeader header{std::min(u64{shared->size}, max_packet_bytes), shared->tag};
    std::copy_n(record(position) + sizeof(header), header.size, packet.data());
    ++pops_;
    consumed_.store(position + record_bytes(header.size), std::memory_order_release);
    return header;
  }

 private:
  static constexpr size_t largest_record = sizeof(PacketHeader) + max_packet_bytes;

  static u64 record_bytes(u64 size) { return round_up(sizeof(PacketHeader) + size, cache_line_bytes); }
  u8* record(u64 position) { return &records_[round_down(position % Capacity, cache_line_bytes)]; }

  alignas(cache_line_bytes) std::atomic<u64> produced_{0};
  std::atomic<u64> pushes_{0};
  alignas(cache_line_bytes) u64 consumed_seen_ = 0;  // the producer's copy, to spare a cache miss
  alignas(cache_line_bytes) std::atomic<u64> consumed_{0};
  u64 pops_ = 0;
  // A record that starts near the end runs on into the extra bytes after Capacity instead of wrapping.
  alignas(cache_line_bytes) std::array<u8, Capacity + largest_record> records_;
};

// One direction of the RNIC's packet queue.
using PacketRing = BasicPacketRing<512 * kib>;

}  // namespace farseal::fabric
