// Hands out a memory node's space in slots of one sealed page, and counts the references to each. It fills
// one extent at a time, so that pages which leave together can give their extent back together.
#pragma once

#include "dilos/side_table.h"
#include "fabric/extent_size.h"

namespace farseal::dilos {

class SlotTable {
 public:
  SlotTable(Platform& platform, u64 node_bytes);

  static u64 remote_address(Slot slot) { return (u64{slot} - 1) * secure::sealed_bytes; }

  // Trades a reference to `slot` (or no_slot) for one to a slot that nobody shares, so it may be overwritten.
  // Gives no_slot, and changes nothing, if the node is full.
  Slot make_writable(Slot slot);
  void retain(Slot slot);
  // If that empties an extent, calls `give_back` with its remote address before any of its slots is used
  // again.
  template <typename GiveBack>
  void release(Slot slot, GiveBack give_back) {
    if (drop_reference(slot, true)) return_extent(slot, give_back);
  }
  // The same for a slot that cannot be written again until its extent is empty and has been renewed.
  template <typename GiveBack>
  void retire(Slot slot, GiveBack give_back) {
    if (drop_reference(slot, false)) return_extent(slot, give_back);
  }
  // True, once, if that is due and this new slot is the only one in use there.
  bool take_renewal(Slot slot);

  // No slot of a frozen extent is written, until it is empty.
  void freeze();
  bool is_frozen(Slot slot) { return has_frozen_ && extents_[number_of(slot)].is_frozen; }
  // Before the first make_writable(). The rest of their extents stay unused while they last.
  void adopt(Slot first, u64 count, bool frozen);

  u64 used_bytes() const { return used_.load(std::memory_order_relaxed) * secure::sealed_bytes; }

 private:
  using Number = u32;  // of an extent, from 1

  struct Extent {
    u8 used;
    u8 first_free;  // a place in the extent plus 1, or 0 if only untouched places are free
    u8 touched;
    bool is_frozen;
    Number next;
    Number previous;  // in the ring of those that have room and are not empty
    bool is_in_ring;
    bool is_worn;
    bool is_returning;
  };
  static_assert(fabric::slots_per_extent <= 255);

  Slot take_slot();
  // True if its extent is now empty, and out of use until return_extent().
  bool drop_reference(Slot slot, bool reusable);
  // Without the lock, since giving back can take a round trip.
  template <typename GiveBack>
  void return_extent(Slot slot, GiveBack give_back) {
    give_back(round_down(remote_address(slot), fabric::extent_bytes));
    list_as_empty(number_of(slot));
  }
  void list_as_empty(Number number);
  static Number number_of(Slot slot) {
    return static_cast<Number>((slot - 1) / fabric::slots_per_extent + 1);
  }
  u64 slots_in(Number number) const;
  void link_partial(Number number);
  void unlink_partial(Number number);

  Platform& platform_;
  SpinLock lock_;
  SparseArray<u32, 32> references_;  // a free slot holds its extent's next free place instead
  SparseArray<Extent, 25> extents_;  // element 0 heads the ring
  Slot capacity_;
  Number highest_used_ = 0;
  bool has_frozen_ = false;
  Number first_empty_ = 0;
  u32 returning_ = 0;  // extents
  std::atomic<u64> used_{0};
};

}  // namespace farseal::dilos
