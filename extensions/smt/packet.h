// SMT's packets, in format 1, and the limits that both ends must agree on. docs/smt.md has the layout.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/posix/random.h"

namespace farseal::smt {

using Bytes = std::vector<u8>;

inline constexpr u8 format = 1;
inline constexpr u32 header_bytes = 40;
inline constexpr u32 payload_bytes =
    1400;  // of each packet but a message's last; it fits 1,500 with IPv6 and UDP
inline constexpr u32 largest_message = mib;
inline constexpr u32 largest_on_wire = largest_message + 128 * kib;  // with its records and padding
// A sender sends this much of a message without a grant, and a receiver grants this far ahead.
inline constexpr u32 unscheduled_bytes = 44 * payload_bytes;
// A client's outstanding ids span less than this, so a server need remember only this many ids.
inline constexpr u64 id_window = 16384;

enum class Type : u8 {
  data = 1,
  grant,       // send up to `offset`
  resend,      // send `length` bytes from `offset`, again or for the first time
  busy,        // the RPC is alive, and there is nothing to ask for; an `offset` of 1 says that its request is
               // accepted
  unknown,     // no packet of that request has come
  no_session,  // the server has no such session
};

enum class Content : u8 {
  handshake,  // in the clear, and the only kind with the ids 0 and 1
  early,      // records under the SMT-key
  sealed,
  notice,  // sealed, of one packet, and never answered
};
inline constexpr u64 first_sealed_id = 2;

// A request and its response have the same RpcId.
struct RpcId {
  u64 session = 0;
  u64 id = 0;

  bool operator==(const RpcId&) const = default;
  struct Hash {
    size_t operator()(const RpcId& rpc) const { return (*this)(rpc.session) + rpc.id; }
    size_t operator()(u64 number) const { return (number * key ^ number * key >> 32) * key; }

    u64 key = posix::random_value<u64>() | 1;  // random, since untrusted clients choose session numbers
  };
};

struct Header {
  Type type = Type::data;
  bool from_server = false;
  Content content = Content::handshake;
  RpcId rpc{};
  u32 offset = 0;
  u32 length = 0;  // of the whole message, in a data packet
};

struct Packet {
  Header header;
  std::span<const u8> payload;
};

// Leaves the two ports at zero, for the socket to fill in.
void write_header(const Header& header, u8* place);
// The one place where packets are validated. A data packet that passes lies within its message, at an offset
// that is a multiple of `payload_bytes`.
std::optional<Packet> parse_packet(std::span<const u8> bytes);

template <typename Number>
void store_big(u8* place, Number value) {
  for (size_t index = 0; index < sizeof(value); ++index)
    place[index] = static_cast<u8>(value >> 8 * (sizeof(value) - 1 - index));
}

template <typename Number>
Number load_big(const u8* place) {
  u64 value = 0;
  for (size_t index = 0; index < sizeof(Number); ++index) value = value << 8 | place[index];
  return static_cast<Number>(value);
}

}  // namespace farseal::smt
