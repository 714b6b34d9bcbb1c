// What surrounds a compute node: the shared block, the memory its RNIC can reach, its memory nodes and the
// software RNIC.
#pragma once

#include "fabric/cluster/cluster.h"
#include "fabric/rnic/engine.h"
#include "farseal.h"
#include "launch/shared_block.h"
#include "memnode/embedded_node.h"

namespace farseal::launch {

class Backend {
 public:
  // Throws if an option is bad. `options.stats` is the caller's business.
  Backend(const farseal_options& options, size_t dma_bytes);

  SharedBlock& block() const { return *reinterpret_cast<SharedBlock*>(block_.data()); }
  std::span<u8> dma_memory() const { return dma_.bytes(); }
  // There is either the embedded node's pool or a cluster.
  std::span<u8> pool() const { return node_ ? node_->pool() : std::span<u8>(); }
  fabric::Cluster* cluster() { return cluster_ ? &*cluster_ : nullptr; }
  int block_file() const { return block_file_.get(); }
  int dma_file() const { return dma_file_.get(); }
  rnic::Engine& engine() { return engine_; }

 private:
  rnic::RingServer& reach_memory(const farseal_options& options);

  PagingSettings settings_;  // first, so that a bad option is refused before anything is made
  posix::Descriptor block_file_;
  posix::Mapping block_;
  posix::Descriptor dma_file_;
  posix::Mapping dma_;
  std::optional<memnode::EmbeddedNode> node_;
  std::optional<fabric::Cluster> cluster_;
  std::unique_ptr<rnic::RingServer> requester_;
  rnic::Engine engine_;
};

// Null is the default. Throws if there is none of that name.
fabric::Allocation allocation_named(const char* name);

}  // namespace farseal::launch
