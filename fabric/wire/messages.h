// Memory node protocol 1: every message and limit. Integers are low byte first. docs/protocol.md has the
// exchanges.
#pragma once

#include <type_traits>

#include "crypto/cmac.h"

namespace farseal::wire {

using secure::Block;

inline constexpr u32 magic = 0x4e4d5346;  // "FSMN"
inline constexpr u16 version = 1;

inline constexpr size_t longest_tenant_name = 63;
inline constexpr u32 largest_transfer_bytes = 64 * kib;
inline constexpr u32 max_channels = 32;  // of one session, for reading and writing
inline constexpr u32 max_grants = 65536;

enum class Type : u8 {
  hello = 1,
  challenge,
  proof,
  welcome,
  refusal,
  ask,
  grant,
  ping,
  status,
  leave,
  attach,
  // chunk_messages.h has the rest.
  open,
  opened,
  allocate,
  chunk,
  free,
  bind,
  offer,
  claim,
  survey,
  listing,
};

// A control message is a header, the body of its type, and a tag. Every version starts with this header.
struct Header {
  u32 magic;
  u16 version;
  Type type;
  u8 body_bytes;
};

enum class Fabric : u16 { tcp = 1, rdma };

// Padded with zeros; empty without a credential.
using TenantName = std::array<char, longest_tenant_name + 1>;

struct Hello {
  static constexpr Type type = Type::hello;
  Block nonce;
  u64 session;  // to resume, or 0
  u64 timeout_ns;
  u32 transfer_bytes;  // the largest that the tenant will make
  u16 channels;
  Fabric fabric;
  TenantName tenant;
};

struct Challenge {
  static constexpr Type type = Type::challenge;
  Block nonce;
};

// Its tag is the proof.
struct Proof {
  static constexpr Type type = Type::proof;
  u64 zero;
};

struct Welcome {
  static constexpr Type type = Type::welcome;
  u64 session;
  u64 node;  // random, and the same under each of a node's addresses
  u64 quota_bytes;
  u32 transfer_bytes;  // both at most what the tenant asked for
  u32 channels;
};

enum class Reason : u64 {
  other_version = 1,
  credential_needed,
  no_credential_wanted,
  wrong_credential,
  unknown_session,
  draining,
  too_many_sessions,
  fabric,
  revoked,
};

struct Refusal {
  static constexpr Type type = Type::refusal;
  Reason reason;
};

// For up to `units` units in one piece. A unit is a multiple of 4,096 bytes.
struct Ask {
  static constexpr Type type = Type::ask;
  u64 unit_bytes;
  u64 units;
};

enum class Shortage : u32 {
  none,
  quota,
  space,
  later,         // memory is about to come back from a tenant that has left or lost its connection
  registration,  // the node cannot give its NIC any more memory
  contended,     // of chunks only: there is no space, but other sessions may free some
};

// Zeroed memory that is the session's until it ends. Transfers name it by `key`, from `address` on.
struct Grant {
  static constexpr Type type = Type::grant;
  u64 address;
  u64 bytes;
  u32 key;
  Shortage shortage;  // why `bytes` is 0
};

// How a session's move off a draining node is going.
enum class Move : u32 {
  unsaid,  // the tenant has not heard of a drain, or does not tell
  moving,
  no_room,    // its other nodes cannot take the rest
  immovable,  // it can use no other node
};

// The node only passes this on to its operator.
struct Ping {
  static constexpr Type type = Type::ping;
  Move move;
  u32 mib_to_move;
};

// The answer to Ping.
struct Status {
  static constexpr Type type = Type::status;
  u64 available_bytes;  // to this tenant
  u64 draining;
};

// The node closes the connection once the session has ended.
struct Leave {
  static constexpr Type type = Type::leave;
  u64 zero;
};

// Replaces the channel of that number.
struct Attach {
  static constexpr Type type = Type::attach;
  u64 session;
  u32 channel;
  u32 serial;  // higher than any that this control connection has used
};

// Opens a data connection: its first bytes on TCP, and its private data on RDMA. The node answers with a
// Block.
struct Ticket {
  Header header;
  Attach attach;
  Block tag;
};
static_assert(sizeof(Ticket) <= 56, "RDMA's connection manager carries no more");

// A TCP data connection then carries requests, each answered in order by a reply. A write's bytes follow its
// request, and a read's its reply. A send carries a chunk's handle in the same way. The node closes the
// connection after an error.
enum class Operation : u32 { read = 1, write, send };

struct Request {
  Operation operation;
  u32 serial;
  u32 key;
  u32 length;
  u64 address;
};

enum class Outcome : u32 { done, bad_request, access_error };

struct Reply {
  u32 serial;
  Outcome outcome;
};

template <typename T>
concept IsOnWire = std::has_unique_object_representations_v<T>;  // so no padding leaks

template <IsOnWire T>
std::span<const u8> bytes_of(const T& value) {
  return {reinterpret_cast<const u8*>(&value), sizeof(value)};
}

template <IsOnWire T>
std::span<u8> writable_bytes_of(T& value) {
  return {reinterpret_cast<u8*>(&value), sizeof(value)};
}

static_assert(sizeof(Header) == 8 && sizeof(Hello) == 104 && sizeof(Welcome) == 32 && sizeof(Grant) == 24 &&
              sizeof(Ticket) == 40 && sizeof(Request) == 24 && sizeof(Reply) == 8);

}  // namespace farseal::wire
