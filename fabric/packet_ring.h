// One direction of the RNIC's packet queue, in memory shared by its one producer and one consumer.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "fabric/packet_port.h"

namespace farseal::fabric {

class PacketRing {
 public:
  bool has_room() {
    if (produced_.load(std::memory_order_relaxed) - consumed_seen_ <= capacity - largest_record) return true;
    consumed_seen_ = consumed_.load(std::memory_order_acquire);
    return produced_.load(std::memory_order_relaxed) - consumed_seen_ <= capacity - largest_record;
  }

  [[nodiscard]] bool push(std::span<const u8> packet) {
    if (packet.size() > max_packet_bytes || !has_room()) return false;
    const u64 position = produced_.load(std::memory_order_relaxed);
    const u64 length = packet.size();
    __builtin_memcpy(record(position), &length, sizeof(length));
    std::copy(packet.begin(), packet.end(), record(position) + header_bytes);
    produced_.store(position + record_bytes(length), std::memory_order_release);
    return true;
  }

  bool empty() const {
    return consumed_.load(std::memory_order_relaxed) == produced_.load(std::memory_order_acquire);
  }

  std::optional<size_t> pop(std::span<u8, max_packet_bytes> packet) {
    if (empty()) return std::nullopt;
    const u64 position = consumed_.load(std::memory_order_relaxed);
    const u64 claimed = *reinterpret_cast<volatile u64*>(record(position));
    const u64 length = std::min<u64>(claimed, max_packet_bytes);
    std::copy_n(record(position) + header_bytes, length, packet.data());
    consumed_.store(position + record_bytes(length), std::memory_order_release);
    return length;
  }

 private:
  static constexpr size_t capacity = 512 * kib;
  static constexpr size_t header_bytes = 16;
  static constexpr size_t largest_record = header_bytes + max_packet_bytes;

  static u64 record_bytes(u64 length) { return round_up(header_bytes + length, cache_line_bytes); }
  u8* record(u64 position) { return &records_[round_down(position % capacity, cache_line_bytes)]; }

  alignas(cache_line_bytes) std::atomic<u64> produced_{0};
  alignas(cache_line_bytes) u64 consumed_seen_ = 0;  // the producer's copy, to spare a cache miss
  alignas(cache_line_bytes) std::atomic<u64> consumed_{0};
  // A record that starts near the end runs on into the slack instead of wrapping.
  alignas(cache_line_bytes) std::array<u8, capacity + largest_record> records_;
};

}  // namespace farseal::fabric
