// A message as TLS 1.3 records. Every record but the last is full, so a damaged record can be asked for again
// by its offset.
#pragma once

#include <map>
#include <memory>

#include "extensions/pki/certificates.h"
#include "extensions/smt/inbox.h"
#include "extensions/smt/secrets.h"

namespace farseal::smt {

inline constexpr size_t record_header_bytes = 5;
inline constexpr size_t record_tag_bytes = 16;
inline constexpr size_t record_capacity = 16384;  // of content and padding
inline constexpr size_t record_overhead = record_header_bytes + 1 + record_tag_bytes;
inline constexpr size_t full_record_bytes = record_capacity + record_overhead;
inline constexpr u32 largest_padding = 64 * kib;

// The SMT paper's composite sequence number: 48 bits of message id, then 16 bits of record index.
constexpr u64 sequence_number(u64 message_id, u64 record = 0) { return message_id << 16 | record; }

// Lays out `first` and then `second` as records that are ready to seal, padded to a multiple of `pad_to`.
Bytes frame_records(std::span<const u8> first, std::span<const u8> second, u32 pad_to = 1);

class RecordKey {
 public:
  RecordKey(Suite key_suite, const Secret& traffic_secret);
  RecordKey(Suite key_suite, const Secret& raw_key, const Secret& raw_iv);

  // Seals the records in place, numbering them from `sequence`. Returns the next sequence number.
  u64 seal(std::span<u8> records, u64 sequence);
  // Returns the byte ranges of the records that fail their check. If none does, `content` has the plaintext.
  std::vector<Range> open(std::span<const u8> records, u64 sequence, Bytes& content);

  const Suite suite;
  const Secret key;
  const Secret iv;

 private:
  bool start(const u8* header, u64 sequence, bool sealing);
  std::optional<size_t> open_one(std::span<const u8> record, u64 sequence, u8* content);

  pki::Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> cipher_{EVP_CIPHER_CTX_new()};
};

// One direction's keys. Each serves 2^bits ids, and the next follows from it as after TLS's KeyUpdate.
class KeyLine {
 public:
  KeyLine(Suite suite, const Secret& first, u8 id_bits)
      : suite_(suite), next_secret_(first), id_bits_(id_bits) {}

  // Returns null if the id's key has been wiped, or the id is further ahead than an honest peer's could be.
  std::shared_ptr<RecordKey> key_for(u64 id);
  // Wipes the keys that serve only ids more than `id_window` below the highest id so far.
  void note_highest(u64 id);

 private:
  Suite suite_;
  Secret next_secret_;
  u8 id_bits_;
  u64 next_generation_ = 0;
  u64 highest_ = 0;
  std::map<u64, std::shared_ptr<RecordKey>> keys_;
};

}  // namespace farseal::smt
