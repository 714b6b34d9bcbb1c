#include "dilos/slot_table.h"

namespace farseal::dilos {

using fabric::slots_per_extent;

SlotTable::SlotTable(Platform& platform, u64 node_bytes)
    : references_(platform),
      extents_(platform),
      capacity_(static_cast<Slot>(std::min<u64>(node_bytes / secure::sealed_bytes, ~Slot{0}))) {}

u64 SlotTable::slots_in(Number number) const {
  return std::min(slots_per_extent, capacity_ - (number - 1) * slots_per_extent);
}

void SlotTable::link_partial(Number number) {
  Extent& extent = extents_[number];
  extent.next = 0;
  extent.previous = std::exchange(extents_[0].previous, number);
  extents_[extent.previous].next = number;
}

void SlotTable::unlink_partial(Number number) {
  const Extent& extent = extents_[number];
  extents_[extent.previous].next = extent.next;
  extents_[extent.next].previous = extent.previous;
}

Slot SlotTable::take_slot() {
  if (extents_[0].next == 0) {
    if (first_empty_ == 0 && highest_used_ * slots_per_extent >= capacity_) return no_slot;
    link_partial(first_empty_ != 0 ? std::exchange(first_empty_, extents_[first_empty_].next)
                                   : ++highest_used_);
  }
  const Number number = extents_[0].next;
  Extent& extent = extents_[number];
  const bool reuses = extent.first_free != 0;
  const auto slot =
      static_cast<Slot>((number - 1) * slots_per_extent + (reuses ? extent.first_free : ++extent.touched));
  if (reuses) extent.first_free = static_cast<u8>(references_[slot]);
  if (++extent.used == slots_in(number)) unlink_partial(number);
  references_[slot] = 1;
  used_.fetch_add(1, std::memory_order_relaxed);
  return slot;
}

Slot SlotTable::make_writable(Slot slot) {
  const Locked locked(lock_);
  if (slot != no_slot && references_[slot] == 1) return slot;
  const Slot fresh = take_slot();
  if (fresh != no_slot && slot != no_slot) --references_[slot];
  return fresh;
}

void SlotTable::retain(Slot slot) {
  const Locked locked(lock_);
  ++references_[slot];
}

bool SlotTable::drop_reference(Slot slot) {
  if (--references_[slot] != 0) return false;
  used_.fetch_sub(1, std::memory_order_relaxed);
  const auto number = static_cast<Number>((slot - 1) / slots_per_extent + 1);
  Extent& extent = extents_[number];
  references_[slot] = std::exchange(extent.first_free, (slot - 1) % slots_per_extent + 1);
  if (extent.used-- == slots_in(number)) link_partial(number);
  if (extent.used != 0) return false;
  unlink_partial(number);
  extent = {.used = 0,
            .first_free = 0,
            .touched = 0,
            .next = std::exchange(first_empty_, number),
            .previous = 0,
            .unused = 0};
  return true;
}

}  // namespace farseal::dilos
