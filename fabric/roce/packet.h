// RoCEv2 packets in Ethernet frames: IPv4, UDP, InfiniBand's transport headers, the payload and the ICRC.
#pragma once

#include <array>
#include <optional>

#include "base/bytes.h"

namespace farseal::roce {

using Mac = std::array<u8, 6>;

inline constexpr u16 udp_port = 4791;
inline constexpr u32 number_mask = 0xff'ffff;  // packets and queue pairs have numbers of 24 bits
inline constexpr u32 smallest_mtu = 256;       // an MTU counts only the payload, and is a power of two
inline constexpr u32 largest_mtu = 4096;

// A number as the wire has it: high byte first, and not aligned.
template <size_t Bytes>
class Big {
 public:
  constexpr Big() = default;
  constexpr Big(u64 number) {
#pragma GCC unroll 8
    for (size_t index = 0; index < Bytes; ++index) bytes_[index] = number >> 8 * (Bytes - 1 - index);
  }
  constexpr operator std::conditional_t<(Bytes > 4), u64, u32>() const {
    u64 number = 0;
#pragma GCC unroll 8
    for (const u8 byte : bytes_) number = number << 8 | byte;
    return number;
  }

 private:
  std::array<u8, Bytes> bytes_{};
};

template <typename Layout>
std::span<const u8> bytes_of(const Layout& layout) {
  static_assert(alignof(Layout) == 1);
  return {reinterpret_cast<const u8*>(&layout), sizeof(layout)};
}

// Takes a header off the front of the bytes, if they are enough.
template <typename Layout>
std::optional<Layout> take(std::span<const u8>& bytes) {
  if (bytes.size() < sizeof(Layout)) return std::nullopt;
  Layout layout;
  __builtin_memcpy(&layout, bytes.data(), sizeof(layout));
  bytes = bytes.subspan(sizeof(layout));
  return layout;
}

enum class Opcode : u8 {
  write_first = 0x06,
  write_middle = 0x07,
  write_last = 0x08,
  write_only = 0x0a,
  read_request = 0x0c,
  read_response_first = 0x0d,
  read_response_middle = 0x0e,
  read_response_last = 0x0f,
  read_response_only = 0x10,
  acknowledge = 0x11,
  datagram = 0x64,
};

// The RETH, on a read request and on a write's first packet.
struct RemoteAccess {
  Big<8> address;
  Big<4> key;
  Big<4> length;
};

// The AETH, on an acknowledgement and on every read response but a middle one.
struct Acknowledgement {
  enum class Kind : u8 { ack = 0, not_ready = 1, nak = 3 };
  enum Nak : u8 { out_of_sequence, invalid_request, access_error, operational_error };

  Kind kind() const { return static_cast<Kind>(syndrome >> 5); }
  u8 code() const { return syndrome & 31; }  // a Nak, or how long to wait if the responder is not ready

  u8 syndrome = 0;
  Big<3> messages{};
};

// One end of a path. For a peer, `mac` is that of the next hop.
struct Station {
  Mac mac{};
  u32 address = 0;
};

// What is particular to one packet, of the headers that all have.
struct Envelope {
  Opcode opcode{};
  u32 queue_pair = 0;  // the receiver's
  u32 sequence = 0;    // the PSN
  bool wants_ack = false;
};

struct Packet {
  Station from;
  u32 to = 0;
  Envelope envelope;
  std::span<const u8> body;  // the opcode's own headers and the payload, with no padding
};

// Ethernet, IP, UDP, the base transport header, the longest further header that we send, and the ICRC.
inline constexpr size_t frame_overhead = 14 + 20 + 8 + 12 + sizeof(RemoteAccess) + 4;

// Gives nothing unless the frame has a whole RoCEv2 packet for the default partition, with the right ICRC.
std::optional<Packet> parse(std::span<const u8> frame);

// Builds a frame in `room`, which must have frame_overhead bytes more than the payload rounded up to 4.
// Packets with the same `flow` take the same way through a network, and so stay in order.
std::span<const u8> build(u8* room, const Station& from, const Station& to, u32 flow,
                          const Envelope& envelope, std::span<const u8> header, std::span<const u8> payload);

}  // namespace farseal::roce
