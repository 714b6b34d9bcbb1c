// The program's mappings, in address order. It is a list only: pages and tables are the caller's business.
#pragma once

#include <sys/mman.h>

#include <optional>

#include "base/bytes.h"

namespace farseal::kernel {

class FilePages;

enum class Locking : u8 { none, on_fault, at_once };

struct Region {
  bool is_locked() const { return locking != Locking::none; }
  bool is_data() const { return !shared && (protection & PROT_WRITE) != 0; }

  u64 start = 0;
  u64 end = 0;
  int protection = 0;
  bool shared = false;  // without a file or fork(), this only keeps the contents through madvise()
  bool may_write = true;
  Locking locking = Locking::none;
  bool grows_down = false;
  FilePages* file = nullptr;
  u64 file_origin = 0;                        // where the file's first byte would be; it may wrap around
  mutable const Region* next_view = nullptr;  // the file's
};

class RegionList {
 public:
  static constexpr size_t spare_places = 8;

  explicit RegionList(std::span<Region> storage) : storage_(storage) {}

  std::span<const Region> all() const { return storage_.first(count_); }
  std::span<const Region> overlapping(u64 start, u64 end) const;
  // Grows with each change.
  u64 generation() const { return generation_; }
  u64 mapped_bytes() const { return mapped_bytes_; }
  u64 most_mapped_bytes() const { return most_mapped_bytes_; }
  u64 locked_bytes() const { return locked_bytes_; }
  const Region* find(u64 address) const;
  bool covers(u64 start, u64 end) const;
  // The highest free range of that size that lies within [floor, ceiling).
  std::optional<u64> find_gap(u64 bytes, u64 floor, u64 ceiling) const;

  // Whether any one system call's changes will fit.
  bool has_room() const { return count_ + spare_places <= storage_.size(); }

  void erase(u64 start, u64 end);
  // Replaces whatever is there, and joins neighbours that are alike.
  void assign(Region region);

 private:
  void splice(size_t first, size_t removed, std::span<const Region> added);

  std::span<Region> storage_;
  size_t count_ = 0;
  u64 generation_ = 0;
  u64 mapped_bytes_ = 0;
  u64 most_mapped_bytes_ = 0;
  u64 locked_bytes_ = 0;
};

}  // namespace farseal::kernel
