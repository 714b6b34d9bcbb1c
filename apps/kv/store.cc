#include "apps/kv/store.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "posix/error.h"

namespace farseal::kv {
namespace {

constexpr unsigned fingerprint_bits = 64 - cell_bits;

// A record is this, the key, the value, padding and a tag.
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

Store::Store(const farseal_options& options, size_t chunk_bytes) : heap_(options, chunk_bytes) {
  directory_.push_back(&subtables_.emplace_back(Subtable{heap_.allocate(buckets * sizeof(Bucket)), 0}));
}

void Store::open(Subtable& subtable, size_t number, Bucket& bucket) {
  if (subtable.versions[number] == 0) bucket = {};
  if (subtable.versions[number] != 0)
    sealer_.open(bytes_of(bucket), subtable.versions[number], "a bucket of the index");
}

farseal_access Store::sealed(Subtable& subtable, size_t number, Bucket& bucket) {
  subtable.versions[number] = sealer_.seal(bytes_of(bucket));
  return heap_.access(subtable.cell, number * sizeof(Bucket), bytes_of(bucket), true);
}

Store::Search Store::search(std::string_view key) {
  const auto [first, second] = sealer_.hash(key);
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
    open(*result.subtable, result.numbers[index], result.read[index]);
    const auto& slots = result.read[index].slots;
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
  sealer_.open(record, heap_.version_of(cell), "a record");
  Lengths lengths{};
  std::memcpy(&lengths, record.data(), sizeof(lengths));
  const char* text = reinterpret_cast<const char*>(record.data()) + sizeof(lengths);
  if (std::string_view(text, lengths.key) != key) return false;
  value.assign(text + lengths.key, lengths.value);
  return true;
}

// In the emptier pair, and in its main bucket before its overflow.
bool Store::choose_free_slot(Search& search) {
  const auto room = [&](size_t index) { return std::ranges::count(search.read[index].slots, 0); };
  const size_t pair = room(0) + room(1) >= room(2) + room(3) ? 0 : 2;
  const size_t main = search.numbers[pair] % 3 == 0 ? pair : pair + 1;
  const size_t chosen = room(main) != 0 ? main : main ^ 1;
  search.found = chosen;
  search.slot = std::ranges::find(search.read[chosen].slots, 0) - search.read[chosen].slots.begin();
  return room(chosen) != 0;
}

// A slot keeps its place, in one subtable or the other, so no record is read.
void Store::split(Subtable& full, u64 fingerprint) {
  if (full.depth == fingerprint_bits) posix::fail("the index is full");
  std::array<Bucket, buckets> staying{};
  std::array<Bucket, buckets> moving{};
  heap_.transfer(std::array{heap_.access(full.cell, 0, bytes_of(staying), false)});
  for (size_t number = 0; number < buckets; ++number) open(full, number, staying[number]);
  Subtable& added = subtables_.emplace_back(Subtable{heap_.allocate(sizeof(moving)), full.depth + 1});

  const u64 bit = u64{1} << full.depth++;
  for (size_t number = 0; number < buckets; ++number) {
    for (size_t place = 0; Slot & slot : staying[number].slots)
      moving[number].slots[place++] = (slot >> cell_bits & bit) != 0 ? std::exchange(slot, 0) : 0;
    full.versions[number] = sealer_.seal(bytes_of(staying[number]));
    added.versions[number] = sealer_.seal(bytes_of(moving[number]));
  }
  heap_.transfer(std::array{heap_.access(added.cell, 0, bytes_of(moving), true),
                            heap_.access(full.cell, 0, bytes_of(staying), true)});

  if (bit == directory_.size()) {
    directory_.resize(2 * bit);
    std::copy_n(directory_.begin(), bit, &directory_[bit]);
  }
  for (u64 index = fingerprint % bit + bit; index < directory_.size(); index += 2 * bit)
    directory_[index] = &added;
}

void Store::put(std::string_view key, std::string_view value) {
  constexpr size_t overhead = sizeof(Lengths) + tag_bytes;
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
  heap_.version_of(cell) = sealer_.seal(record);

  Bucket& bucket = place.read[*place.found];
  const Slot old = std::exchange(bucket.slots[place.slot], place.fingerprint << cell_bits | cell);
  heap_.transfer(std::array{heap_.access(cell, 0, record, true),
                            sealed(*place.subtable, place.numbers[*place.found], bucket)});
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
  const Slot old = std::exchange(bucket.slots[place.slot], 0);
  heap_.transfer(std::array{sealed(*place.subtable, place.numbers[*place.found], bucket)});
  heap_.free(cell_in(old));
  --size_;
  return true;
}

}  // namespace farseal::kv
