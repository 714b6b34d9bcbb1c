#include "fabric/cluster/extents.h"

#include "base/posix/error.h"

namespace farseal::fabric {

void ExtentTable::Stack::push(Extent& extent) {
  extent.next = std::exchange(top, &extent);
  ++count;
}

Extent* ExtentTable::Stack::pop() {
  if (top == nullptr) return nullptr;
  --count;
  return std::exchange(top, top->next);
}

ExtentTable::ExtentTable(u64 row_bytes, bool maps_all_now)
    : row_(posix::Mapping::anonymous(round_up(row_bytes, extent_bytes) / extent_bytes * sizeof(void*))) {
  // Spares, and extents on their way back, come on top of those in use.
  constexpr u64 margin = 256;
  for (u64 index = 0; maps_all_now && index < std::min(parts() + margin, max_extents); index += block_extents)
    map_block_of(index);
}

void ExtentTable::map_block_of(u64 index) {
  if (Extent*& start = block_starts()[index / block_extents]; start == nullptr) {
    blocks_.push_back(posix::Mapping::anonymous(block_extents * sizeof(Extent)));
    start = reinterpret_cast<Extent*>(blocks_.back().data());
  }
}

ExtentTable::~ExtentTable() {
  for (u64 index = 0; index < size(); ++index) (*this)[index].contents.free_tables();
}

Extent* ExtentTable::take(u64 part) {
  if (spares() == 0) {
    is_awaited_ = true;
    return find(part);
  }
  const Locked locked(lock_);
  if (find(part) == nullptr && spares() != 0) {
    row()[part].store(spares_.pop(), std::memory_order_release);
    spare_room->extents.set(spares());
    ++in_use_;
    ++ever_taken_;
    is_awaited_ = false;
  }
  return find(part);
}

void ExtentTable::release(u64 part) {
  const Locked locked(lock_);
  if (Extent* extent = row()[part].exchange(nullptr)) {
    released_.push(*extent);
    --in_use_;
  }
}

Extent& ExtentTable::occupy(const Copies& copies, std::span<const SealedSlot> slots) {
  const std::lock_guard lock(occupying_);
  Extent* extent = vacant_.pop();
  if (extent == nullptr) {
    if (size() == max_extents) posix::fail("a program can have at most ", max_extents, " extents");
    map_block_of(size());
    extent = &(*this)[size_++];
  }
  const Locked locked(extent->lock);
  extent->copies = copies;
  extent->contents.clear();
  for (const SealedSlot& slot : slots)
    extent->contents.record_sealed(slot.remote % extent_bytes / secure::sealed_bytes, slot.seal);
  return *extent;
}

void ExtentTable::install(u64 part, const Copies& copies, std::span<const SealedSlot> slots) {
  Extent& extent = occupy(copies, slots);
  release(part);
  row()[part].store(&extent, std::memory_order_release);
  ++in_use_;
}

void ExtentTable::add_spare(const Copies& copies) {
  Extent& extent = occupy(copies);
  const Locked locked(lock_);
  spares_.push(extent);
  spare_room->extents.set(spares());
  is_awaited_ = false;
}

std::vector<Copy> ExtentTable::vacate(u64 spares_to_keep) {
  Stack leaving;
  {
    const Locked locked(lock_);
    leaving.top = std::exchange(released_.top, nullptr);
    while (spares() > spares_to_keep) leaving.push(*spares_.pop());
    spare_room->extents.set(spares());
  }
  std::vector<Copy> freed;
  while (Extent* extent = leaving.pop()) {
    std::optional<Copies> copies;
    {
      const Locked locked(extent->lock);
      if (!extent->is_being_rebuilt && extent->writers == 0) copies = std::exchange(extent->copies, {});
    }
    if (copies) {
      const std::lock_guard lock(occupying_);
      vacant_.push(*extent);
      std::ranges::copy_if(*copies, std::back_inserter(freed),
                           [](const Copy& copy) { return copy.state != Copy::State::none; });
    } else {
      const Locked locked(lock_);
      released_.push(*extent);
    }
  }
  return freed;
}

}  // namespace farseal::fabric
