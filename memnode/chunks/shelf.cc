#include "memnode/chunks/shelf.h"

#include <algorithm>

namespace farseal::memnode {
namespace {

using wire::Handle;
using wire::tag_bits;

constexpr u64 largest_delivery = 65536;  // in chunks; the chains wait meanwhile
constexpr u64 entries_per_listing = 4096;

u64 smallest_delivery(u64 chunk_bytes) {
  return std::max<u64>(std::clamp(64 * chunk_bytes, mib, 64 * mib) / chunk_bytes, 1);
}

// A chunk that is shared has an entry for each holder.
u64 capacity_for(Shelf::Geometry geometry, u64 pool_bytes) {
  const u64 most = (rnic::WindowTable::most_windows - Shelf::first_window) / std::max(geometry.windows, 1U);
  return std::min(most, 8 * (pool_bytes / geometry.chunk_bytes) + 2);
}

}  // namespace

Shelf::Shelf(Geometry wanted, std::span<u8> pool, Ledger& ledger)
    : geometry(wanted),
      ledger_(ledger),
      capacity_(capacity_for(wanted, pool.size())),
      stride_(sizeof(Entry) + round_up(wanted.windows * sizeof(u32), alignof(Entry))),
      entries_(posix::Mapping::anonymous(capacity_ * stride_)),
      queue_(posix::Mapping::anonymous(capacity_ * sizeof(u32))),
      windows_(pool, static_cast<u32>(first_window + capacity_ * wanted.windows)) {}

void Shelf::push(u32 index) {
  slot(++top) = index;
  ledger_.shelved_bytes += geometry.chunk_bytes;
}

u32 Shelf::pop() {
  ledger_.shelved_bytes -= geometry.chunk_bytes;
  return slot(top--);
}

u32 Shelf::blank_entry(u64 address) {
  const u32 index = blanks_.empty() ? used_++ : blanks_.back();
  if (!blanks_.empty()) blanks_.pop_back();
  entry(index).address = address;
  auto* group = reinterpret_cast<u32*>(&entry(index) + 1);
  for (u32 window = 0; window < geometry.windows; ++window)
    group[window] = key_of(index << tag_bits, window) >> tag_bits;
  return index;
}

u32 Shelf::key_of(Handle handle, u32 window) const {
  return (first_window + (handle >> tag_bits) * geometry.windows + window) << tag_bits |
         static_cast<u8>(handle);
}

// Each delivery is half of all the earlier ones, so there are few, and memory that was never needed stays
// cold.
wire::Shortage Shelf::restock() {
  const std::lock_guard lock(mutex);
  if (top != 0) return wire::Shortage::none;
  if (blanks_left() == 0) return wire::Shortage::registration;
  const u64 wanted = std::max<u64>((used_ - blanks_.size()) / 2, smallest_delivery(geometry.chunk_bytes));
  const Range range =
      ledger_.withdraw(geometry.chunk_bytes, std::min({wanted, largest_delivery, blanks_left()}));
  for (u64 end = range.bytes; end > 0; end -= geometry.chunk_bytes)
    push(blank_entry(range.offset + end - geometry.chunk_bytes));
  return range.bytes != 0 ? wire::Shortage::none : wire::Shortage::space;
}

void Shelf::recall() {
  const std::lock_guard lock(mutex);
  while (top != 0) ledger_.deposit({entry(blanks_.emplace_back(pop())).address, geometry.chunk_bytes});
}

Handle Shelf::assign(u32 index, u64 owner) {
  entry(index).owner = owner;
  return index << tag_bits | static_cast<u8>(entry(index).turns++);
}

Handle Shelf::take(u64 owner) {
  const std::lock_guard lock(mutex);
  return top != 0 ? assign(pop(), owner) : 0;
}

Handle Shelf::take_blank(u64 owner, u64 address) {
  const std::lock_guard lock(mutex);
  return blanks_left() != 0 ? assign(blank_entry(address), owner) : 0;
}

void Shelf::give_back(Handle handle) {
  const std::lock_guard lock(mutex);
  entry(handle >> tag_bits).owner = 0;
  push(handle >> tag_bits);
}

void Shelf::give_back_blank(Handle handle) {
  const std::lock_guard lock(mutex);
  entry(handle >> tag_bits).owner = 0;
  blanks_.push_back(handle >> tag_bits);
}

wire::Listing Shelf::list(u64 owner, u64 from) {
  const std::lock_guard lock(mutex);
  wire::Listing listing{};
  size_t count = 0;
  u64 index = from;
  for (; index < used_ && index - from < entries_per_listing && count < listing.handles.size(); ++index) {
    if (entry(index).owner == owner)
      listing.handles[count++] =
          static_cast<u32>(index) << tag_bits | static_cast<u8>(entry(index).turns - 1);
  }
  listing.next = index < used_ ? index : 0;
  return listing;
}

}  // namespace farseal::memnode
