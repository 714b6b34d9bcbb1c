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
  struct alignas(cache_line_bytes) Queue {
    fabric::QueuePair* onward = nullptr;
    u64 seen = 0;
    u64 forwarded = 0;
    u64 done = 0;
    u64 completions = 0;
    std::array<u64, ring_entries> due_ns{};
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
