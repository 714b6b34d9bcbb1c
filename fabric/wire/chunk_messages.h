// The messages of protocol 1 that deal in chunks. docs/protocol.md has the exchanges.
#pragma once

#include "fabric/wire/messages.h"

namespace farseal::wire {

// The two channels that manage chunks. They carry only sends, and the others never do.
inline constexpr u32 allocating_channel = max_channels;
inline constexpr u32 freeing_channel = max_channels + 1;
inline constexpr u32 channels_with_management = max_channels + 2;

inline constexpr u64 largest_chunk_bytes = gib;

// A chunk's name in its session: 24 bits of index and 8 of tag, like a window's key. Never 0.
using Handle = u32;
inline constexpr unsigned tag_bits = 8;

// Sets the session's chunk size, and how many channels, from 0 on, will reach each chunk.
struct Open {
  static constexpr Type type = Type::open;
  u64 chunk_bytes;
  u64 channels;

  bool operator==(const Open&) const = default;
};

// Each channel costs the node a window for each chunk, so small chunks get few.
constexpr bool is_sound(const Open& open) {
  return open.chunk_bytes % page_bytes == 0 && open.chunk_bytes <= largest_chunk_bytes &&
         open.channels >= 1 && open.channels <= max_channels &&
         open.channels <= open.chunk_bytes / page_bytes;
}

struct Opened {
  static constexpr Type type = Type::opened;
  u64 accepted;  // 0 if the node's NIC cannot give it windows
};

// The answer to each of the requests below but Survey, and to a send on the allocating channel.
struct Chunk {
  static constexpr Type type = Type::chunk;
  u64 address;
  Handle handle;  // 0 if the request was refused
  u32 key;        // on TCP, channel 0's; on RDMA, 0 unless it answers Bind
  Shortage shortage;
  u32 read_only;
};

// On TCP, the windows of a chunk have neighbouring indexes and one tag.
constexpr u32 key_on_channel(u32 first_key, u32 channel) { return first_key + (channel << tag_bits); }

struct Allocate {
  static constexpr Type type = Type::allocate;
  u64 zero;
};

struct Free {
  static constexpr Type type = Type::free;
  Handle handle;
  u32 zero;
};

// For the key with which that channel's present connection reaches the chunk.
struct Bind {
  static constexpr Type type = Type::bind;
  Handle handle;
  u32 channel;
};

enum class Gift : u32 { nothing, whole, read_only };

// Lets that tenant claim the chunk with `secret`, in place of any earlier offer of it.
struct Offer {
  static constexpr Type type = Type::offer;
  Block secret;
  Handle handle;
  Gift gift;
  TenantName tenant;
};

struct Claim {
  static constexpr Type type = Type::claim;
  Block secret;
  u64 session;  // the owner's
  Handle handle;
  u32 zero;
};

// Lists the session's chunks, for a tenant that has lost an answer. It starts from 0.
struct Survey {
  static constexpr Type type = Type::survey;
  u64 from;
};

struct Listing {
  static constexpr Type type = Type::listing;
  u64 next;                        // 0 at the end
  std::array<Handle, 24> handles;  // padded with zeros
};

static_assert(sizeof(Chunk) == 24 && sizeof(Offer) == 88 && sizeof(Claim) == 32 && sizeof(Listing) == 104);

}  // namespace farseal::wire
