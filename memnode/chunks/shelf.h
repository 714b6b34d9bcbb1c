// The chunks of one size, with one size of window group: the paper's window table and free queue. The chains
// work on these same bytes.
#pragma once

#include <optional>

#include "fabric/wire/chunk_messages.h"
#include "memnode/ledger.h"
#include "memnode/rnic/chain.h"

namespace farseal::memnode {

// Any thread may call anything.
class Shelf {
 public:
  struct Geometry {
    u64 chunk_bytes;
    u32 windows;  // one for the freeing queue pair, then one for each channel; 0 where a real NIC has them

    auto operator<=>(const Geometry&) const = default;
  };

  // The indexes of its windows follow it, 4 bytes each. Entry 0 is the null pointer.
  struct Entry {
    u64 address;
    u64 owner;  // a session, or 0
    u64 turns;  // owners so far; the tag is the low byte of the number before the present one
  };

  // Keys with lower indexes are those of grants.
  static constexpr u32 first_window = wire::max_grants >> wire::tag_bits;

  Shelf(Geometry wanted, std::span<u8> pool, Ledger& ledger);
  ~Shelf() { recall(); }

  const Geometry geometry;

  // Refills an empty queue from the ledger.
  wire::Shortage restock();
  // Empties the queue into the ledger.
  void recall();

  // These give the session an entry, or 0: one from the queue, and one for memory that it has elsewhere.
  wire::Handle take(u64 owner);
  wire::Handle take_blank(u64 owner, u64 address);
  // And these end that. The memory has been zeroed, or is not the shelf's.
  void give_back(wire::Handle handle);
  void give_back_blank(wire::Handle handle);

  u64 address_of(wire::Handle handle) const { return entry(handle >> wire::tag_bits).address; }
  u32 key_of(wire::Handle handle, u32 window) const;
  wire::Listing list(u64 owner, u64 from);

  // For the chains, and whoever binds windows.
  std::mutex mutex;
  rnic::WindowTable& windows() { return windows_; }
  rnic::Region table() const { return {entries_.data(), stride_, 1, capacity_}; }
  // Last in, first out, so that churn does not scatter small chunks over the pool. Element 0 stays null.
  rnic::Region queue() const { return {queue_.data(), sizeof(u32), 0, capacity_}; }
  u64 top = 0;

 private:
  Entry& entry(u64 index) const { return *reinterpret_cast<Entry*>(entries_.data() + index * stride_); }
  u32& slot(u64 position) const { return reinterpret_cast<u32*>(queue_.data())[position]; }
  u64 blanks_left() const { return blanks_.size() + capacity_ - used_; }
  u32 blank_entry(u64 address);
  wire::Handle assign(u32 index, u64 owner);
  void push(u32 index);
  u32 pop();

  Ledger& ledger_;
  u64 capacity_;
  u64 stride_;
  posix::Mapping entries_;
  posix::Mapping queue_;
  rnic::WindowTable windows_;
  u32 used_ = 1;
  std::vector<u32> blanks_;
};

}  // namespace farseal::memnode
