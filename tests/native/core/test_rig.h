// The real driver and requester with no thread between them: the RNIC takes a step whenever it is polled.
#pragma once

#include <deque>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

#include "base/platform.h"
#include "crypto/gcrypt/engine.h"
#include "fabric/rnic/driver.h"
#include "fabric/rnic/requester.h"

namespace farseal::test {

struct Stopped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class TestRig final : public Platform, public rnic::Waker, public fabric::Link {
 public:
  struct Queue final : fabric::QueuePair {
    Queue(TestRig& owner, fabric::QueuePair& inner) : rig(owner), real(inner) {}

    bool post(std::span<const fabric::WorkRequest> chain) override {
      doorbells.emplace_back(chain.begin(), chain.end());
      return real.post(chain);
    }
    std::optional<fabric::Completion> poll() override {
      if (!rig.frozen) rig.requester.poll();
      return real.poll();
    }
    std::optional<fabric::ContextId> create_context() override {
      ++contexts_created;
      return real.create_context();
    }
    bool context_saw_intact_page(fabric::ContextId context) override {
      return real.context_saw_intact_page(context);
    }

    TestRig& rig;
    fabric::QueuePair& real;
    std::vector<std::vector<fabric::WorkRequest>> doorbells;
    size_t contexts_created = 0;
  };

  explicit TestRig(size_t pool_bytes = 8 * mib, u64 link_delay_ns = 0,
                   secure::CpuEngine& cipher = *secure::fastest_cpu_engine().engine)
      : pool(pool_bytes), requester({*device, local.bytes(), pool, link_delay_ns}, cipher) {}

  fabric::QueuePair* create_queue_pair(size_t work_requests) override {
    fabric::QueuePair* real = driver.create_queue_pair(work_requests);
    return real != nullptr ? &queues.emplace_back(*this, *real) : nullptr;
  }
  const char* node_name() const override { return "test-node"; }
  u64 node_bytes() const override { return driver.node_bytes(); }

  void* allocate_table(size_t bytes) override {
    return tables.emplace_back(posix::Mapping::anonymous(bytes)).data();
  }
  void* allocate_secret(size_t bytes) override { return allocate_table(bytes); }
  DmaBuffer allocate_dma(size_t bytes) override {
    return DmaBuffer{local.data(), 0}.at(std::exchange(local_used, local_used + round_up(bytes, page_bytes)));
  }
  void fill_random(std::span<u8> bytes) override {
    for (u8& byte : bytes) byte = static_cast<u8>(random());
  }
  u64 now_ns() override { return clock_ns += clock_step_ns; }
  void relax(u64 /*turns*/) override {}
  void note_long_walk() override { ++long_walk_notes; }
  void end_program(const Text& cause) override { throw Stopped(cause.c_str()); }
  void wake_engine() override { ++wakes; }

  std::unique_ptr<rnic::DeviceMemory> device = std::make_unique<rnic::DeviceMemory>();
  posix::Mapping local = posix::Mapping::anonymous(16 * mib);
  size_t local_used = 0;
  std::vector<u8> pool;
  rnic::Requester requester;
  rnic::Driver driver{*device, *this};
  std::deque<Queue> queues;
  std::vector<posix::Mapping> tables;
  std::mt19937_64 random{1};
  u64 clock_ns = 0;
  u64 clock_step_ns = 1'000'000;
  size_t wakes = 0;
  size_t long_walk_notes = 0;
  bool frozen = false;
};

}  // namespace farseal::test
