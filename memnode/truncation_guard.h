#pragma once

#include "base/bytes.h"

namespace farseal::memnode {

// Anybody who can write a backing file can shorten it, and the RNIC's next access would then die of a bare
// SIGBUS. While this lives, such a death names its cause.
class TruncationGuard {
 public:
  TruncationGuard(std::span<const u8> guarded, const char* node);
  ~TruncationGuard();
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;

  std::span<const u8> pool;
  const char* node_name;
  TruncationGuard* next = nullptr;
};

}  // namespace farseal::memnode
