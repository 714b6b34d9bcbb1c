// The embedded, one-tenant memory node behind shm://: a passive mapping with no responder.
#pragma once

#include <optional>

#include "base/posix/mapping.h"
#include "memnode/truncation_guard.h"

namespace farseal::memnode {

class EmbeddedNode {
 public:
  // Zero `bytes` means as much as the machine has RAM. With a `backing` path the pool lives in that file,
  // which must be new or empty, and stays there afterwards. Throws on failure.
  EmbeddedNode(u64 bytes, const char* backing);

  std::span<u8> pool() const { return pool_.bytes(); }

 private:
  posix::Mapping pool_;
  std::optional<TruncationGuard> guard_;
};

}  // namespace farseal::memnode
