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
    const Locked locked(lock_);
    if (drop_reference(slot)) give_back(round_down(remote_address(slot), fabric::extent_bytes));
  }

  u64 used_bytes() const { return used_.load(std::memory_order_relaxed) * secure::sealed_bytes; }

 private:
  using Number = u32;  // of an extent, from 1

  struct Extent {
    u8 used;
    u8 first_free;  // a place in the extent plus 1, or 0 if only untouched places are free
    u8 touched;
    Number next;
    Number previous;  // in the ring of those that are partly used
    u32 unused;
  };
  static_assert(fabric::slots_per_extent <= 255);

  Slot take_slot();
  // True if its extent is now empty.
  bool drop_reference(Slot slot);
  u64 slots_in(Number number) const;
  void link_partial(Number number);
  void unlink_partial(Number number);

  SpinLock lock_;
  SparseArray<u32, 32> references_;  // a free slot holds its extent's next free place instead
  SparseArray<Extent, 25> extents_;  // element 0 heads the ring
  Slot capacity_;
  Number highest_used_ = 0;
  Number first_empty_ = 0;
  std::atomic<u64> used_{0};
};

}  // namespace farseal::dilos
