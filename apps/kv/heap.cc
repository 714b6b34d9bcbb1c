#include "apps/kv/heap.h"

#include <bit>
#include <numeric>

#include "base/posix/error.h"

namespace farseal::kv {
namespace {

void check(bool succeeded) {
  if (!succeeded) posix::fail(farseal_error());
}

// 64, 96, 128, 192, 256 and so on.
size_t class_for(size_t bytes) {
  const size_t power = std::bit_ceil(std::max<size_t>(bytes, 64));
  return power > 64 && bytes <= power / 4 * 3 ? power / 4 * 3 : power;
}

}  // namespace

Heap::Heap(const farseal_options& options, size_t chunk_bytes)
    : chunk_bytes_(chunk_bytes), remote_(farseal_remote_open(&options, chunk_bytes), farseal_remote_close) {
  check(remote_ != nullptr);
}

u32 Heap::add_slab(size_t cell_bytes) {
  if (unused_numbers_.empty()) {
    if (slabs_.size() == u64{1} << (cell_bits - place_bits))
      posix::fail("the store needs larger chunks to hold more");
    unused_numbers_.push_back(static_cast<u32>(slabs_.size()));
    slabs_.emplace_back();
  }
  const u64 bytes = round_up(cell_bytes, chunk_bytes_);
  const u64 places = std::min(bytes / cell_bytes, most_places);
  Slab slab{0, cell_bytes, places, std::vector<u32>(places)};
  std::iota(slab.free_places.rbegin(), slab.free_places.rend(), 0);
  check(farseal_remote_allocate(remote_.get(), bytes, &slab.block) == 0);
  remote_bytes_ += bytes;

  const u32 number = unused_numbers_.back();
  unused_numbers_.pop_back();
  slabs_[number] = std::move(slab);
  return number;
}

Cell Heap::allocate(size_t bytes) {
  std::set<u32>& with_room = with_room_[class_for(bytes)];
  if (with_room.empty()) with_room.insert(add_slab(class_for(bytes)));
  const u32 number = *with_room.begin();
  std::vector<u32>& places = slabs_[number].free_places;
  const Cell cell = Cell{number} << place_bits | places.back();
  places.pop_back();
  if (places.empty()) with_room.erase(number);
  return cell;
}

void Heap::free(Cell cell) {
  const auto number = static_cast<u32>(cell >> place_bits);
  Slab& slab = slabs_[number];
  slab.free_places.push_back(cell % most_places);
  with_room_[slab.cell_bytes].insert(number);
  if (slab.free_places.size() < slab.places) return;
  check(farseal_remote_free(remote_.get(), slab.block) == 0);
  remote_bytes_ -= round_up(slab.cell_bytes, chunk_bytes_);
  with_room_[slab.cell_bytes].erase(number);
  unused_numbers_.push_back(number);
  slab = {};
}

farseal_access Heap::access(Cell cell, size_t offset, std::span<u8> bytes, bool writing) const {
  const Slab& slab = slabs_[cell >> place_bits];
  return {slab.block, cell % most_places * slab.cell_bytes + offset, bytes.data(), bytes.size(),
          writing ? 1 : 0};
}

void Heap::transfer(std::span<const farseal_access> accesses) {
  check(farseal_remote_transfer(remote_.get(), accesses.data(), accesses.size()) == 0);
}

}  // namespace farseal::kv
