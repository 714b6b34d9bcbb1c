// A session's queue pairs in the software RNIC: one for each channel, which has a window on each of its
// chunks, and two for management, on which the chains are posted.
#pragma once

#include "memnode/chunks/holdings.h"

namespace farseal::memnode {

class QueuePairGroup final : public Binder {
 public:
  QueuePairGroup(Tenure& tenure, std::span<const rnic::QueuePair> access);

  // For the engine's threads: each channel has one.
  u8* locate(u32 channel, const wire::Request& request) const;
  wire::Chunk allocate(std::span<const u8> message);
  // False if the chain failed.
  [[nodiscard]] bool free(std::span<const u8> message) { return freeing_.deliver(message) == nullptr; }

  u32 admit(const Lease& lease) override;
  u32 key_for(const Lease& lease, u32 channel) override { return shelf_.key_of(lease.handle, 1 + channel); }
  void revoke(wire::Handle handle) override;
  bool take_from_chains(wire::Handle handle) override;

 private:
  void post_allocation();
  void post_freeing();

  Tenure& tenure_;
  Shelf& shelf_;
  std::span<const rnic::QueuePair> access_;
  // A chunk's first window is bound to it, and so proves whose the chunk is.
  rnic::QueuePair freeing_queue_pair_;
  rnic::Chain allocating_{shelf_.windows(), shelf_.mutex};
  rnic::Chain freeing_{shelf_.windows(), shelf_.mutex};

  // The chains' own memory.
  rnic::WorkRequest* budget_check_ = nullptr;
  wire::Chunk staged_{};
  wire::Chunk reply_{};
  u32 freed_entry_ = 0;
};

}  // namespace farseal::memnode
