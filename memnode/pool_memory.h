// The memory that a node hands out. It starts as zeros.
#pragma once

#include <optional>
#include <shared_mutex>
#include <string>

#include "base/posix/mapping.h"
#include "memnode/truncation_guard.h"

namespace farseal::memnode {

class PoolMemory {
 public:
  // With no `backing`, huge pages are used if the machine has enough. A backing file must be new, all zeros,
  // or left behind by a memory node; it is emptied at the end. Throws.
  PoolMemory(u64 bytes, const std::string& backing);
  ~PoolMemory();

  std::span<u8> bytes() const { return mapping_.bytes().first(bytes_); }
  const char* page_kind() const { return page_kind_; }

  // Takes whole pages.
  void zero(std::span<u8> range) const;
  // A NIC may be about to pin the pool, after which a dropped page would stay the NIC's, and stay as it was.
  void keep_pages();

 private:
  void map_anonymous();
  void map_backing(const std::string& path);

  u64 bytes_;
  const char* page_kind_ = "ordinary";
  mutable std::shared_mutex dropping_;
  bool can_drop_pages_ = false;
  posix::Descriptor file_;  // if it is a regular file
  posix::Mapping mapping_;
  std::optional<TruncationGuard> guard_;
};

}  // namespace farseal::memnode
