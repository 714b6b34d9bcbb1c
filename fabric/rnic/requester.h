// The trusted half of the software RNIC: holds the compute node's keys, does the cryptography and moves the
// bytes between local memory and a passive shm:// pool.
#pragma once

#include <array>

#include "crypto/cpu_engine.h"
#include "crypto/page_key.h"
#include "fabric/rnic/device_memory.h"
#include "fabric/rnic/key_table.h"
#include "fabric/rnic/nic_model.h"
#include "fabric/rnic/ring_server.h"

namespace farseal::rnic {

class Requester final : public RingServer {
 public:
  struct Wiring {
    DeviceMemory& device;
    std::span<u8> local_memory;  // what a work request's `local` is an offset into
    std::span<u8> pool;          // untrusted
    u64 link_delay_ns = 0;
    NicModel nic_model{};
  };

  Requester(const Wiring& wiring, secure::CpuEngine& cipher);

  bool serve(Share share) override;

 private:
  struct Context {
    const secure::PageKey* key = nullptr;
    secure::Tweak tweak;
  };

  struct alignas(cache_line_bytes) Queue {
    u64 seen = 0;
    u64 done = 0;
    u64 completions = 0;
    bool failed = false;
    std::array<u64, ring_entries> due_ns{};
    std::array<Context, contexts_per_queue_pair> contexts;
  };

  struct Outcome {
    fabric::Status status = fabric::Status::success;
    bool bad_page = false;
  };

  bool take_turn(QueuePairRings& rings, Queue& queue);
  void warm_next_read(const QueuePairRings& rings, const Queue& queue, u64 now) const;
  Outcome execute(const fabric::WorkRequest& request, Queue& queue);
  Outcome transfer(const fabric::WorkRequest& request, Queue& queue);
  fabric::Status configure(const fabric::WorkRequest& request, Queue& queue);
  fabric::Status change_key(const fabric::WorkRequest& request);

  Wiring wiring_;
  NicTimeline timeline_{wiring_.nic_model, wiring_.link_delay_ns};
  secure::CpuEngine& cipher_;
  fabric::KeyTable keys_{cipher_};
  std::array<Queue, max_queue_pairs> queues_;
};

}  // namespace farseal::rnic
