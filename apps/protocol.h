// The request protocol: every wire structure and limit. Integers are little-endian.
// loadgen/farseal_loadgen/protocol.py is the client's copy, and docs/measuring.md describes both.
#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "base/bytes.h"

namespace farseal::apps {

static_assert(std::endian::native == std::endian::little);

inline constexpr u32 request_magic = 0x51'52'53'46;  // "FSRQ"
inline constexpr u32 reply_magic = 0x50'52'53'46;    // "FSRP"
inline constexpr u32 part_magic = 0x54'50'53'46;     // "FSPT"
inline constexpr u8 protocol_version = 1;

inline constexpr size_t key_bytes = 50;
inline constexpr size_t default_value_bytes = 1024;
inline constexpr size_t max_value_bytes = 64 * kib;
inline constexpr size_t max_body_bytes = 2016;  // of a reply, which is one packet
inline constexpr u64 max_scan_records = 1000;
inline constexpr u64 max_listed_records = 125;
inline constexpr size_t search_neighbours = 10;
inline constexpr size_t max_dimension = 4096;
inline constexpr float max_component = 1e17F;  // in magnitude, so that no squared distance overflows

enum class Operation : u8 {
  read = 1,      // array: one element
  get = 2,       // rocksdb: one value, or its ValueSummary if it is longer than max_body_bytes
  scan = 3,      // rocksdb: a ScanSummary
  search = 4,    // faiss: the Neighbours of the vector that follows the Request
  set = 5,       // rocksdb: writes the value that follows the Request. The reply has no body
  insert = 6,    // rocksdb: the same, for a record beyond those that were loaded
  rmw = 7,       // rocksdb: a get and then a set, with the reply of the get
  list = 8,      // rocksdb: a scan whose ScanSummary is followed by a ListedRecord for each record
  describe = 9,  // rocksdb: a Description
};

constexpr bool is_write(Operation operation) {
  return operation == Operation::set || operation == Operation::insert || operation == Operation::rmw;
}

enum class Status : u16 {
  ok = 0,
  bad_magic = 1,
  bad_version = 2,
  bad_length = 3,
  bad_operation = 4,
  bad_index = 5,
  bad_count = 6,
  failed = 7,      // the request was sound, and the store could not answer it
  bad_vector = 8,  // a component is not a number within max_component
};

// Starts every message. A reply echoes `operation` and `id`, and has a body only if its status is ok.
struct Header {
  u32 magic;
  u8 version;
  Operation operation;
  Status status;  // ignored in a request
  u64 id;
};
static_assert(sizeof(Header) == 16);

struct Request {
  Header header;
  u64 index;  // 0 in a search
  u64 count;  // 1, or a scan's records, or a search's dimension: that many 32-bit floats follow
};
static_assert(sizeof(Request) == 32);

inline constexpr size_t max_request_bytes = sizeof(Request) + max_value_bytes;
static_assert(max_dimension * sizeof(float) <= max_value_bytes);
inline constexpr size_t part_bytes = 1408;  // so that a part crosses Ethernet unfragmented, also in IPv6

// A request that is longer than a packet is cut into pieces of part_bytes, and each follows one of these.
// Its first 16 bytes have a Header's layout.
struct Part {
  // For transports on which every message needs a response. A part that does not complete its request is
  // then answered with a receipt: a Header that has part_magic.
  static constexpr u16 wants_receipt = 1;

  u32 magic;
  u8 version;
  Operation operation;
  u16 flags;
  u64 id;
  u64 token;  // random, and shared by one request's parts: two clients may use one id
  u32 request_bytes;
  u32 offset;  // a multiple of part_bytes
};
static_assert(sizeof(Part) == 32);

constexpr size_t parts_of(size_t request_bytes) { return (request_bytes + part_bytes - 1) / part_bytes; }

// False too if the packet has no whole Header.
inline bool starts_with(std::span<const u8> packet, u32 magic) {
  return packet.size() >= sizeof(Header) && std::memcmp(packet.data(), &magic, sizeof(magic)) == 0;
}

struct ScanSummary {
  u64 records;  // fewer than asked for at the end of the key space
  u64 digest;   // the Digest of the values' digests, in key order
};
static_assert(sizeof(ScanSummary) == 16);

// A value's first word tells which write made it, and so what its digest must be.
struct ValueSummary {
  u64 first_word;
  u64 digest;
};
static_assert(sizeof(ValueSummary) == 16);

struct ListedRecord {
  u64 index;
  u64 first_word;
};
static_assert(sizeof(ScanSummary) + max_listed_records * sizeof(ListedRecord) == max_body_bytes);

struct Description {
  u64 seed;
  u64 value_bytes;
  u64 loaded_records;
  u64 records;  // with the inserted ones, up to the first that is missing
  u64 is_writable;
  // RocksDB's own statistics, since the loading.
  u64 writes;
  u64 flushed_bytes;
  u64 compacted_bytes;  // written by compactions
  u64 stalled_writes;   // counted by the application
};
static_assert(sizeof(Description) == 72);

// Nearest first. Places that the probed lists could not fill have the id -1.
struct Neighbours {
  std::array<i64, search_neighbours> ids;
  std::array<float, search_neighbours> distances;  // squared, or else inner products or cosines
};
static_assert(sizeof(Neighbours) == 120);

// False for a NaN too.
constexpr bool is_sound_component(float value) { return value >= -max_component && value <= max_component; }

// A checksum of 64-bit words that notices any one changed word, and words out of order. It finds
// mistakes, not forgeries, and is a plain sum so that a client can work out millions in advance.
class Digest {
 public:
  void add(u64 word) {
    sum_ += (word ^ (word >> 32)) * weight_;
    weight_ += 2;
  }
  u64 value() const { return sum_; }

  // A last partial word is padded with zeros.
  static u64 of(const void* data, size_t bytes) {
    const auto* next = static_cast<const u8*>(data);
    Digest digest;
    for (; bytes >= sizeof(u64); bytes -= sizeof(u64), next += sizeof(u64)) {
      u64 word;
      std::memcpy(&word, next, sizeof(word));
      digest.add(word);
    }
    if (bytes > 0) {
      u64 word = 0;
      std::memcpy(&word, next, bytes);
      digest.add(word);
    }
    return digest.value();
  }

 private:
  u64 sum_ = 0;
  u64 weight_ = 1;
};

}  // namespace farseal::apps
