#include "apps/kv/store.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/posix/error.h"
#include "base/posix/random.h"

namespace farseal::kv {
namespace {

constexpr unsigned fingerprint_bits = 64 - cell_bits;

// A record is this, the key, the value and padding.
struct Lengths {
  u32 key;
  u32 value;
};

Cell cell_in(u64 slot) { return slot % (Cell{1} << cell_bits); }

template <typename T>
std::span<u8> bytes_of(T& object, size_t count = 1) {
  return {reinterpret_cast<u8*>(&object), count * sizeof(T)};
}

}  // namespace

Store::Store(const farseal_options& options, size_t chunk_bytes)
    : hash_(posix::random_value<secure::Block>()), heap_(options, chunk_bytes) {
  if (options.crypto != nullptr && std::string_view(options.crypto) == "none")
    posix::fail("the store needs sealed blocks");
  // The heap's first cell is in a new block, so its buckets are empty.
  directory_.push_back(&subtables_.emplace_back(Subtable{heap_.allocate(buckets * sizeof(Bucket)), 0}));
}

farseal_access Store::write_of_found_bucket(Search& search) const {
  return heap_.access(search.subtable->cell, search.numbers[*search.found] * sizeof(Bucket),
                      bytes_of(search.read[*search.found]), true);
}

Store::Search Store::search(std::string_view key) {
  const auto [first, second] =
      std::bit_cast<std::array<u64, 2>>(hash_.tag({reinterpret_cast<const u8*>(key.data()), key.size()}));
  const u64 fingerprint = first >> cell_bits;
  // Two groups that differ, and a side of each.
  const size_t group = second % groups;
  const size_t one = 3 * group + first % 2;
  const size_t other = 3 * ((group + 1 + second / groups % (groups - 1)) % groups) + first / 2 % 2;
  Search result{fingerprint, directory_[fingerprint % directory_.size()], {one, one + 1, other, other + 1}};

  const Cell table = result.subtable->cell;
  heap_.transfer(std::array{heap_.access(table, one * sizeof(Bucket), bytes_of(result.read[0], 2), false),
                            heap_.access(table, other * sizeof(Bucket), bytes_of(result.read[2], 2), false)});
  for (size_t index = 0; index < result.read.size() && !result.found; ++index) {
    const Bucket& slots = result.read[index];
    result.slot = std::ranges::find_if(slots,
                                       [&](Slot slot) {
                                         return slot != 0 && slot >> cell_bits == fingerprint &&
                                                holds(cell_in(slot), key, result.value);
                                       }) -
                  slots.begin();
    if (result.slot != slots.size()) result.found = index;
  }
  return result;
}

bool Store::holds(Cell cell, std::string_view key, std::string& value) {
  std::vector<u8> record(heap_.size_of(cell));
  heap_.transfer(std::array{heap_.access(cell, 0, record, false)});
  Lengths lengths{};
  std::memcpy(&lengths, record.data(), sizeof(lengths));
  const char* text = reinterpret_cast<const char*>(record.data()) + sizeof(lengths);
  if (std::string_view(text, lengths.key) != key) return false;
  value.assign(text + lengths.key, lengths.value);
  return true;
}

// In the emptier pair, and in its main bucket before its overflow.
bool Store::choose_free_slot(Search& search) {
  const auto room = [&](size_t index) { return std::ranges::count(search.read[index], 0); };
  const size_t pair = room(0) + room(1) >= room(2) + room(3) ? 0 : 2;
  const size_t main = search.numbers[pair] % 3 == 0 ? pair : pair + 1;
  const size_t chosen = room(main) != 0 ? main : main ^ 1;
  search.found = chosen;
  search.slot = std::ranges::find(search.read[chosen], 0) - search.read[chosen].begin();
  return room(chosen) != 0;
}

// A slot keeps its place, in one subtable or the other, so no record is read.
void Store::split(Subtable& full, u64 fingerprint) {
  if (full.depth == fingerprint_bits) posix::fail("the index is full");
  std::array<Bucket, buckets> staying{};
  std::array<Bucket, buckets> moving{};
  heap_.transfer(std::array{heap_.access(full.cell, 0, bytes_of(staying), false)});
  const u64 bit = u64{1} << full.depth;
  for (size_t number = 0; number < buckets; ++number) {
    for (size_t place = 0; Slot & slot : staying[number])
      moving[number][place++] = (slot >> cell_bits & bit) != 0 ? std::exchange(slot, 0) : 0;
  }
  // The slots leave the old subtable last, so that a failure at any point hides no record.
  const Cell cell = heap_.allocate(sizeof(moving));
  heap_.transfer(std::array{heap_.access(cell, 0, bytes_of(moving), true)});
  Subtable& added = subtables_.emplace_back(Subtable{cell, ++full.depth});
  if (bit == directory_.size()) {
    directory_.resize(2 * bit);
    std::copy_n(directory_.begin(), bit, &directory_[bit]);
  }
  for (u64 index = fingerprint % bit + bit; index < directory_.size(); index += 2 * bit)
    directory_[index] = &added;
  heap_.transfer(std::array{heap_.access(full.cell, 0, bytes_of(staying), true)});
}

void Store::put(std::string_view key, std::string_view value) {
  constexpr size_t overhead = sizeof(Lengths);
  if (key.size() + value.size() > Heap::largest_cell - overhead)
    posix::fail("a key and its value can have ", Heap::largest_cell - overhead, " bytes together");
  Search place = search(key);
  while (!place.found && !choose_free_slot(place)) {
    split(*place.subtable, place.fingerprint);
    place = search(key);
  }

  const Cell cell = heap_.allocate(key.size() + value.size() + overhead);
  std::vector<u8> record(heap_.size_of(cell));
  Lengths lengths{static_cast<u32>(key.size()), static_cast<u32>(value.size())};
  std::ranges::copy(value,
                    std::ranges::copy(key, std::ranges::copy(bytes_of(lengths), record.begin()).out).out);

  Bucket& bucket = place.read[*place.found];
  const Slot old = std::exchange(bucket[place.slot], place.fingerprint << cell_bits | cell);
  heap_.transfer(std::array{heap_.access(cell, 0, record, true), write_of_found_bucket(place)});
  if (old != 0) heap_.free(cell_in(old));
  if (old == 0) ++size_;
}

std::optional<std::string> Store::get(std::string_view key) {
  Search place = search(key);
  return place.found ? std::optional(std::move(place.value)) : std::nullopt;
}

bool Store::erase(std::string_view key) {
  Search place = search(key);
  if (!place.found) return false;
  Bucket& bucket = place.read[*place.found];
  const Slot old = std::exchange(bucket[place.slot], 0);
  heap_.transfer(std::array{write_of_found_bucket(place)});
  heap_.free(cell_in(old));
  --size_;
  return true;
}

}  // namespace farseal::kv
