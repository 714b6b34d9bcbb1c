// The software RNIC's requester for memory nodes on the network: it carries each ring's requests to a queue
// pair of another link, and that link's completions back. So the cryptography, too, runs on the RNIC's thread
// or in a real NIC behind it.
#pragma once

#include "fabric/rnic/device_memory.h"
#include "fabric/rnic/nic_model.h"
#include "fabric/rnic/ring_server.h"

namespace farseal::rnic {

class Forwarder final : public RingServer {
 public:
  Forwarder(DeviceMemory& device, fabric::Link& link, u64 link_delay_ns, const NicModel& model = {});

  bool serve(Share share) override;

 private:
  // What the driver gave a request. Onward its id is its number in the ring, and all but a configure are
  // signaled.
  struct Original {
    u64 id = 0;
    u64 due_ns = 0;
    bool signaled = false;
  };

  struct alignas(cache_line_bytes) Queue {
    fabric::QueuePair* onward = nullptr;
    u64 seen = 0;
    u64 forwarded = 0;
    u64 done = 0;
    u64 completions = 0;
    std::array<Original, ring_entries> originals;
    std::array<fabric::WorkRequest, ring_entries> requests;  // copies, which the driver cannot change
  };

  void forward(const QueuePairRings& rings, Queue& queue);
  void complete(QueuePairRings& rings, Queue& queue);

  DeviceMemory& device_;
  fabric::Link& link_;
  NicTimeline timeline_;
  std::array<Queue, max_queue_pairs> queues_;
};

}  // namespace farseal::rnic
