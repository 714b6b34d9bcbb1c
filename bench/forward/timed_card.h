// A stand-in for a card: it completes each request when the paper's READ would, and moves no bytes. Like a
// card's, its work costs the calling thread almost nothing, so what forwarding adds stands alone.
#pragma once

#include <deque>

#include "base/posix/clock.h"
#include "fabric/rnic/device_memory.h"

namespace farseal::bench {

class TimedCard final : public fabric::Link {
 public:
  static constexpr u64 latency_ns = 3300;

  // For one thread at a time.
  fabric::QueuePair* create_queue_pair(size_t /*work_requests*/) override { return &queues_.emplace_back(); }
  const char* node_name() const override { return "timed card"; }
  u64 node_bytes() const override { return ~u64{0}; }

 private:
  class alignas(cache_line_bytes) Queue final : public fabric::QueuePair {
   public:
    bool post(std::span<const fabric::WorkRequest> chain) override {
      if (chain.size() > entries_.size() - (posted_ - polled_)) return false;
      const u64 due_ns = posix::monotonic_ns() + latency_ns;
      for (const fabric::WorkRequest& request : chain) {
        if (request.signaled) entries_[posted_++ % entries_.size()] = {request.id, due_ns};
      }
      return true;
    }

    std::optional<fabric::Completion> poll() override {
      const Entry& oldest = entries_[polled_ % entries_.size()];
      if (polled_ == posted_) return std::nullopt;
      if (oldest.due_ns > now_ns_) now_ns_ = posix::monotonic_ns();
      if (oldest.due_ns > now_ns_) return std::nullopt;
      ++polled_;
      return fabric::Completion{oldest.id, fabric::Status::success};
    }

    std::optional<fabric::ContextId> create_context() override { return contexts_++; }
    bool context_saw_intact_page(fabric::ContextId /*context*/) override { return true; }

   private:
    struct Entry {
      u64 id;
      u64 due_ns;
    };

    u64 posted_ = 0;
    u64 polled_ = 0;
    u64 now_ns_ = 0;
    fabric::ContextId contexts_ = 0;
    std::array<Entry, rnic::ring_entries> entries_{};
  };

  std::deque<Queue> queues_;
};

}  // namespace farseal::bench
