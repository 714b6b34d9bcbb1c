// A key-value store on a memory node, with a hash index after RACE (Zuo and others, USENIX ATC 2021).
//
// The directory is local, and the subtables are remote. A key may be in either of two main buckets, or in the
// overflow bucket that each shares with a neighbour, so one round trip reads all four. Records and buckets
// are in sealed blocks, so the node can neither read a record, nor change or hide one.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "apps/kv/heap.h"
#include "crypto/cmac.h"

namespace farseal::kv {

// For one thread. Every call throws on failure. A put() that is refused for its size or for lack of room
// loses nothing. A put() or erase() that loses the node may still take effect.
class Store {
 public:
  // Refuses unsealed blocks, since it trusts the lengths and places that it reads back.
  Store(const farseal_options& options, size_t chunk_bytes);

  void put(std::string_view key, std::string_view value);
  std::optional<std::string> get(std::string_view key);
  bool erase(std::string_view key);

  u64 size() const { return size_; }
  u64 remote_bytes() const { return heap_.remote_bytes(); }

 private:
  // 24 bits of the key's hash above its record's cell, or 0. They filter look-ups, and tell a split where it
  // goes.
  using Slot = u64;

  using Bucket = std::array<Slot, 16>;

  static constexpr size_t groups = 32;  // of a main bucket, an overflow bucket and another main one
  static constexpr size_t buckets = 3 * groups;

  struct Subtable {
    Cell cell;
    unsigned depth;
  };

  // What a look-up has read and found.
  struct Search {
    u64 fingerprint;
    Subtable* subtable;
    std::array<size_t, 4> numbers;  // of the buckets: two pairs of neighbours
    std::array<Bucket, 4> read{};
    std::optional<size_t> found{};  // one of those
    size_t slot = 0;
    std::string value{};
  };

  Search search(std::string_view key);
  bool holds(Cell cell, std::string_view key, std::string& value);
  static bool choose_free_slot(Search& search);
  void split(Subtable& full, u64 fingerprint);
  farseal_access write_of_found_bucket(Search& search) const;

  secure::Cmac hash_;  // keyed, so that nobody can choose keys that collide
  Heap heap_;
  std::deque<Subtable> subtables_;
  std::vector<Subtable*> directory_;
  u64 size_ = 0;
};

}  // namespace farseal::kv
