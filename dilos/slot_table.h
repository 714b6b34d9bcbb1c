// Hands out a memory node's space in slots of one sealed page, and counts the references to each.
#pragma once

#include "dilos/side_table.h"
#include "secure_path/page_format.h"

namespace farseal::dilos {

class SlotTable {
 public:
  SlotTable(Platform& platform, u64 node_bytes);

  static u64 remote_address(Slot slot) { return (u64{slot} - 1) * secure::sealed_bytes; }

  // Trades a reference to `slot` (or no_slot) for one to a slot that nobody shares, so it may be overwritten.
  // Gives no_slot, and changes nothing, if the node is full.
  Slot make_writable(Slot slot);
  void retain(Slot slot);
  void release(Slot slot);

  u64 used_bytes() const { return used_.load(std::memory_order_relaxed) * secure::sealed_bytes; }

 private:
  SpinLock lock_;
  SparseArray<u32, 32> references_;  // a free slot holds the next free one instead
  Slot capacity_;
  Slot highest_used_ = no_slot;
  Slot first_free_ = no_slot;
  std::atomic<u64> used_{0};
};

}  // namespace farseal::dilos
