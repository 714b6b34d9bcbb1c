// shm:// with no RNIC in between: whoever posts a request copies the bytes. With CPU cryptography and no link
// delay that is quicker than a trip to another core, and leaves that core free. It offloads nothing.
#pragma once

#include <array>
#include <deque>

#include "fabric/queue_pair.h"

namespace farseal::fabric {

class MappedLink final : public Link {
 public:
  MappedLink(std::span<u8> local_memory, std::span<u8> pool) : local_memory_(local_memory), pool_(pool) {}

  QueuePair* create_queue_pair(size_t work_requests) override;
  const char* node_name() const override { return "shm://"; }
  u64 node_bytes() const override { return pool_.size(); }
  u8* in_reach(u64 remote, u64 length) override {
    return fits_within(remote, length, pool_.size()) ? &pool_[remote] : nullptr;
  }
  void expect_read(u64 remote) override;

 private:
  static constexpr size_t deepest = 256;

  class Queue final : public QueuePair {
   public:
    Queue(const MappedLink& link, size_t depth) : link_(link), depth_(depth) {}

    bool post(std::span<const WorkRequest> chain) override;
    std::optional<Completion> poll() override;
    std::optional<ContextId> create_context() override { return std::nullopt; }
    bool context_saw_intact_page(ContextId /*context*/) override { return false; }

   private:
    struct Entry {
      Completion completion;
      u64 requests_done;
    };

    const MappedLink& link_;
    size_t depth_;
    u64 posted_ = 0;
    u64 done_ = 0;
    u64 completed_ = 0;
    u64 polled_ = 0;
    bool failed_ = false;
    std::array<Entry, deepest> completions_{};
  };

  Status execute(const WorkRequest& request) const;

  std::span<u8> local_memory_;
  std::span<u8> pool_;
  std::deque<Queue> queues_;
};

}  // namespace farseal::fabric
