// The modelled NIC and the memory node behind it. It moves tokens, and completes each request when the NIC's
// timing says.
#pragma once

#include <deque>

#include "crypto/gcrypt/engine.h"
#include "fabric/rnic/driver.h"
#include "fabric/rnic/nic_model.h"
#include "fabric/rnic/requester.h"
#include "model/token_cipher.h"

namespace farseal::model {

class Nic final : public fabric::Link {
 public:
  struct Wiring {
    Timeline& timeline;
    const Costs& costs;
    std::span<u8> local_memory;
    size_t slots;
    rnic::NicModel model;
    u64 link_delay_ns;
  };

  explicit Nic(const Wiring& wiring);

  // The first one is for a ControlQueue.
  fabric::QueuePair* create_queue_pair(size_t work_requests) override;
  const char* node_name() const override { return "the model"; }
  u64 node_bytes() const override { return pool_.size() * secure::sealed_bytes; }

  u64 reading_ns() const { return reading_ns_; }  // for how long the line has carried pages inward

 private:
  // Keys and the known-answer test need a real cipher, so they go to a software RNIC, which takes no time.
  class ControlPair final : public fabric::QueuePair, rnic::Waker {
   public:
    explicit ControlPair(std::span<u8> local_memory);
    bool post(std::span<const fabric::WorkRequest> chain) override { return rings_.post(chain); }
    std::optional<fabric::Completion> poll() override {
      requester_.poll();
      return rings_.poll();
    }
    std::optional<fabric::ContextId> create_context() override { return rings_.create_context(); }
    bool context_saw_intact_page(fabric::ContextId context) override {
      return rings_.context_saw_intact_page(context);
    }

   private:
    void wake_engine() override {}

    posix::Mapping memory_ = posix::Mapping::anonymous(sizeof(rnic::DeviceMemory));
    rnic::DeviceMemory& device_ = *reinterpret_cast<rnic::DeviceMemory*>(memory_.data());
    std::array<u8, secure::sealed_bytes> slot_{};
    rnic::Requester requester_;
    rnic::Driver driver_{device_, *this};
    fabric::QueuePair& rings_ = *driver_.create_queue_pair(rnic::ring_entries);
  };

  class PagePair final : public fabric::QueuePair {
   public:
    explicit PagePair(Nic& nic) : nic_(nic) {}
    bool post(std::span<const fabric::WorkRequest> chain) override;
    std::optional<fabric::Completion> poll() override;
    std::optional<fabric::ContextId> create_context() override;
    bool context_saw_intact_page(fabric::ContextId context) override;

   private:
    struct Context {
      secure::Tweak tweak;
      bool saw_intact_page = false;
    };
    struct Pending {
      u64 id;
      u64 due_ns;
    };

    void execute(const fabric::WorkRequest& request);

    Nic& nic_;
    std::vector<Context> contexts_;
    std::array<Pending, rnic::ring_entries> pending_{};
    u64 posted_ = 0;  // of the signaled requests
    u64 polled_ = 0;
  };

  Timeline& timeline_;
  const Costs& costs_;
  std::span<u8> local_memory_;
  std::vector<SealedToken> pool_;
  rnic::NicTimeline timing_;
  std::optional<ControlPair> control_;
  std::deque<PagePair> page_pairs_;
  u64 reading_ns_ = 0;
};

}  // namespace farseal::model
