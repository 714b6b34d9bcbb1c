// The compute node's driver for the software RNIC. Posting and polling touch only shared memory.
#pragma once

#include <array>

#include "fabric/rnic/device_memory.h"

namespace farseal::rnic {

// Wakes a sleeping engine: an eventfd on Linux, ivshmem's doorbell register in a guest.
class Waker {
 public:
  virtual void wake_engine() = 0;

 protected:
  ~Waker() = default;
};

class Driver final : public fabric::Link {
 public:
  Driver(DeviceMemory& device, Waker& waker) : device_(device), waker_(waker) {}

  fabric::QueuePair* create_queue_pair(size_t work_requests) override;
  const char* node_name() const override { return device_.node_name.data(); }
  u64 node_bytes() const override { return device_.node_bytes; }
  bool watches_its_nodes() const override { return device_.watches_its_nodes; }
  size_t most_queue_pairs() const override {
    return device_.links_queue_pairs != 0 ? device_.links_queue_pairs : max_queue_pairs;
  }
  bool takes_extents_back() const override { return device_.takes_extents_back; }
  bool offloads_in_hardware() const override { return device_.offloads_in_hardware; }

 private:
  class alignas(cache_line_bytes) RingQueuePair final : public fabric::QueuePair {
   public:
    void open(Driver& driver, u32 index, size_t depth);
    bool post(std::span<const fabric::WorkRequest> chain) override;
    std::optional<fabric::Completion> poll() override;
    const char* failure() const override {
      return rings_->failure[0] != 0 ? rings_->failure.data() : nullptr;
    }
    std::optional<fabric::ContextId> create_context() override;
    bool context_saw_intact_page(fabric::ContextId context) override;

   private:
    Driver* driver_ = nullptr;
    QueuePairRings* rings_ = nullptr;
    u32 index_ = 0;
    size_t depth_ = 0;
    u64 posted_ = 0;
    u64 done_ = 0;
    u64 polled_ = 0;
    fabric::ContextId contexts_ = 0;
    std::array<bool, contexts_per_queue_pair> saw_bad_page_{};
  };

  void wake_if_asleep(u32 queue_pair);

  DeviceMemory& device_;
  Waker& waker_;
  std::array<RingQueuePair, max_queue_pairs> queue_pairs_;
};

}  // namespace farseal::rnic
