// What has been written to one extent, kept in trusted memory so that any copy of it can be checked.
#pragma once

#include <bitset>
#include <vector>

#include "fabric/cluster/digest.h"
#include "fabric/extent_size.h"

namespace farseal::fabric {

using SlotSet = std::bitset<slots_per_extent>;

// Stands in for a digest where this program never saw the sealed bytes: a NIC or another compute node made
// them. Such a page is checked by opening it.
struct Seal {
  secure::Tweak tweak;
  u32 key_number = 0;
  u32 key_serial = 0;  // tells the keys that have had that number apart; never 0
};

// Bytes of an extent that were written together, and are good or bad together. With neither a digest nor a
// seal, any bytes will do.
struct Written {
  u32 offset;
  u32 length;
  u64 digest = 0;
  Seal seal{};

  size_t slot() const { return offset / secure::sealed_bytes; }
};

// Starts as zero bytes. Its extent's lock guards it. Only list() is unsafe on the fault path.
class Contents {
 public:
  // A page, sealed or not, at the start of its slot.
  static constexpr bool is_page(u64 offset, u64 length) {
    return offset % secure::sealed_bytes == 0 && (length == secure::sealed_bytes || length == page_bytes);
  }

  // Whether any extent of this process has left a slot unchecked because a table could not be mapped.
  static bool has_lacked_memory();

  void record_page(size_t slot, u64 length, u64 digest);
  void record_sealed(size_t slot, const Seal& seal);
  // Any other write, which is checked only if it is of whole pieces, in a slot that has had nothing else.
  void record_part(u64 offset, std::span<const u8> bytes, const Digester& digester);
  // Its slots are copied, but not checked until a page is written there.
  void record_unchecked(u64 offset, u64 length);

  // Adds at most `pieces_per_slot` entries.
  void list(size_t slot, std::vector<Written>& written) const;
  void clear();
  void free_tables();

  SlotSet ruined;  // slots of which no copy was good when all were last read
  u64 culprits;    // a bit for each node that had spoiled one of those, wherever they have been moved since

  static constexpr size_t pieces_per_slot = secure::sealed_bytes / piece_bytes;

 private:
  enum class Kind : u8 { unwritten, sealed_page, plain_page, seal, pieces, unchecked };
  using Seals = std::array<Seal, slots_per_extent>;
  using Pieces = std::array<std::array<u64, pieces_per_slot>, slots_per_extent>;

  std::array<Kind, slots_per_extent> kinds_;
  std::array<u64, slots_per_extent> digests_;
  // Few extents need these, so each is mapped at its first use.
  Seals* seals_;
  Pieces* pieces_;
};

}  // namespace farseal::fabric
