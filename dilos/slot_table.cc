#include "dilos/slot_table.h"

namespace farseal::dilos {

using fabric::slots_per_extent;

SlotTable::SlotTable(Platform& platform, u64 node_bytes)
    : platform_(platform),
      references_(platform),
      extents_(platform),
      capacity_(static_cast<Slot>(std::min<u64>(node_bytes / secure::sealed_bytes, ~Slot{0}))) {}

u64 SlotTable::slots_in(Number number) const {
  return std::min(slots_per_extent, capacity_ - (number - 1) * slots_per_extent);
}

void SlotTable::link_partial(Number number) {
  Extent& extent = extents_[number];
  if (std::exchange(extent.is_in_ring, true)) return;
  extent.next = 0;
  extent.previous = std::exchange(extents_[0].previous, number);
  extents_[extent.previous].next = number;
}

void SlotTable::unlink_partial(Number number) {
  Extent& extent = extents_[number];
  if (!std::exchange(extent.is_in_ring, false)) return;
  extents_[extent.previous].next = extent.next;
  extents_[extent.next].previous = extent.previous;
}

Slot SlotTable::take_slot() {
  if (extents_[0].next == 0) {
    while (first_empty_ == 0) {
      if (highest_used_ * slots_per_extent >= capacity_) return no_slot;
      Extent& untouched = extents_[++highest_used_];
      // One that was adopted is passed over, and joins the list when it empties.
      if (untouched.used == 0 && !untouched.is_returning)
        untouched.next = std::exchange(first_empty_, highest_used_);
    }
    link_partial(std::exchange(first_empty_, extents_[first_empty_].next));
  }
  const Number number = extents_[0].next;
  Extent& extent = extents_[number];
  const bool reuses = extent.first_free != 0;
  const auto slot =
      static_cast<Slot>((number - 1) * slots_per_extent + (reuses ? extent.first_free : ++extent.touched));
  if (reuses) extent.first_free = static_cast<u8>(references_[slot]);
  ++extent.used;
  if (extent.first_free == 0 && extent.touched == slots_in(number)) unlink_partial(number);
  references_[slot] = 1;
  used_.fetch_add(1, std::memory_order_relaxed);
  return slot;
}

Slot SlotTable::make_writable(Slot slot) {
  for (u64 turns = 0;; platform_.relax(turns++)) {
    const Locked locked(lock_);
    if (slot != no_slot && references_[slot] == 1) return slot;
    const Slot fresh = take_slot();
    if (fresh != no_slot && slot != no_slot) --references_[slot];
    if (fresh != no_slot || returning_ == 0) return fresh;
  }
}

void SlotTable::retain(Slot slot) {
  const Locked locked(lock_);
  ++references_[slot];
}

bool SlotTable::drop_reference(Slot slot, bool reusable) {
  const Locked locked(lock_);
  if (--references_[slot] != 0) return false;
  used_.fetch_sub(1, std::memory_order_relaxed);
  const Number number = number_of(slot);
  Extent& extent = extents_[number];
  extent.is_worn |= !reusable;
  if (--extent.used != 0) {
    if (!reusable || extent.is_frozen) return false;
    references_[slot] = std::exchange(extent.first_free, (slot - 1) % slots_per_extent + 1);
    link_partial(number);
    return false;
  }
  unlink_partial(number);
  extent.first_free = extent.touched = 0;
  extent.is_frozen = false;
  extent.is_returning = true;
  ++returning_;
  return true;
}

void SlotTable::list_as_empty(Number number) {
  const Locked locked(lock_);
  extents_[number].is_returning = false;
  --returning_;
  if (number <= highest_used_) extents_[number].next = std::exchange(first_empty_, number);
}

bool SlotTable::take_renewal(Slot slot) {
  const Locked locked(lock_);
  Extent& extent = extents_[number_of(slot)];
  return extent.used == 1 && std::exchange(extent.is_worn, false);
}

void SlotTable::freeze() {
  const Locked locked(lock_);
  has_frozen_ = true;
  extents_.for_each_present(1, decltype(extents_)::size, [this](u64 number, Extent& extent) {
    extent.is_frozen = extent.used != 0;
    unlink_partial(static_cast<Number>(number));
  });
}

void SlotTable::adopt(Slot first, u64 count, bool frozen) {
  const Locked locked(lock_);
  has_frozen_ |= frozen;
  for (u64 slot = first; slot < first + count; ++slot) {
    if (references_[slot]++ != 0) continue;
    const Number number = number_of(static_cast<Slot>(slot));
    Extent& extent = extents_[number];
    ++extent.used;
    extent.touched = static_cast<u8>(slots_in(number));
    extent.is_frozen = frozen;
    used_.store(used_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
}

}  // namespace farseal::dilos
