#include "dilos/slot_table.h"

namespace farseal::dilos {

SlotTable::SlotTable(Platform& platform, u64 node_bytes)
    : references_(platform),
      capacity_(static_cast<Slot>(std::min<u64>(node_bytes / secure::sealed_bytes, ~Slot{0}))) {}

Slot SlotTable::make_writable(Slot slot) {
  const Locked locked(lock_);
  if (slot != no_slot && references_[slot] == 1) return slot;

  Slot fresh = first_free_;
  if (fresh != no_slot) {
    first_free_ = references_[fresh];
  } else if (highest_used_ < capacity_) {
    fresh = ++highest_used_;
  } else {
    return no_slot;
  }
  references_[fresh] = 1;
  used_.fetch_add(1, std::memory_order_relaxed);
  if (slot != no_slot) --references_[slot];
  return fresh;
}

void SlotTable::retain(Slot slot) {
  const Locked locked(lock_);
  ++references_[slot];
}

void SlotTable::release(Slot slot) {
  const Locked locked(lock_);
  if (--references_[slot] != 0) return;
  references_[slot] = std::exchange(first_free_, slot);
  used_.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace farseal::dilos
