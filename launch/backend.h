// What a compute node pages through: the shared block, the memory that its RNIC can reach, the software RNIC,
// and the way to its memory nodes.
#pragma once

#include "fabric/cluster/cluster.h"
#include "fabric/rnic/engine.h"
#include "launch/shared_block.h"
#include "launch/trace_file.h"
#include "memnode/embedded_node.h"

namespace farseal::launch {

class Backend {
 public:
  // Throws if an option is bad. Writing the `stats` file is left to the caller. The last `frame_bytes` of the
  // DMA memory are for the frames of a program that may never use them.
  Backend(const Options& options, size_t dma_bytes, size_t frame_bytes = 0);

  SharedBlock& block() const { return *reinterpret_cast<SharedBlock*>(block_.data()); }
  std::span<u8> dma_memory() const { return dma_.bytes(); }
  // There is either the embedded node's pool or a cluster.
  std::span<u8> pool() const { return node_ ? node_->pool() : std::span<u8>(); }
  fabric::Cluster* cluster() { return cluster_ ? &*cluster_ : nullptr; }
  int block_file() const { return block_file_.get(); }
  int dma_file() const { return dma_file_.get(); }
  rnic::Engine& engine() { return engine_; }

 private:
  rnic::RingServer& reach_memory(const Options& options, size_t frame_bytes);

  posix::Descriptor block_file_;
  posix::Mapping block_;
  posix::Descriptor dma_file_;
  posix::Mapping dma_;
  std::optional<memnode::EmbeddedNode> node_;
  std::optional<fabric::Cluster> cluster_;
  std::unique_ptr<rnic::RingServer> requester_;
  rnic::Engine engine_;
  std::optional<TraceFile> trace_;
};

}  // namespace farseal::launch
