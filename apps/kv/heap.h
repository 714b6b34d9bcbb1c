// The second level of allocation: each of the node's chunks is cut into cells of one size class, and goes
// back to the node with its last cell.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/bytes.h"
#include "farseal.h"

namespace farseal::kv {

// A slab's number from 1, and a place in it. 40 bits, and never 0.
using Cell = u64;
inline constexpr unsigned cell_bits = 40;

// Every call throws on failure.
class Heap {
 public:
  static constexpr size_t largest_cell = mib;

  Heap(const farseal_options& options, size_t chunk_bytes);

  Cell allocate(size_t bytes);
  void free(Cell cell);

  size_t size_of(Cell cell) const { return slabs_[cell >> place_bits].cell_bytes; }
  farseal_access access(Cell cell, size_t offset, std::span<u8> bytes, bool writing) const;
  void transfer(std::span<const farseal_access> accesses);

  u64 remote_bytes() const { return remote_bytes_; }

 private:
  static constexpr unsigned place_bits = 18;
  static constexpr u64 most_places = 1 << place_bits;

  struct Slab {
    u64 block = 0;
    size_t cell_bytes = 0;
    size_t places = 0;
    std::vector<u32> free_places;
  };

  u32 add_slab(size_t cell_bytes);

  size_t chunk_bytes_;
  std::unique_ptr<farseal_remote, decltype(&farseal_remote_close)> remote_;
  std::vector<Slab> slabs_{1};
  std::vector<u32> unused_numbers_;
  std::map<size_t, std::set<u32>> with_room_;  // by class
  u64 remote_bytes_ = 0;
};

}  // namespace farseal::kv
