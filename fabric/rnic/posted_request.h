// How the engine reads a ring, in which the driver may put any bytes at any time.
#pragma once

#include "fabric/rnic/device_memory.h"

namespace farseal::rnic {

// A copy, so that the request cannot change between its check and its use.
inline fabric::WorkRequest posted_request(const QueuePairRings& rings, u64 number) {
  fabric::WorkRequest request = rings.requests[number % ring_entries].request;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  auto& [batching, unsignaled, pooling] = request.techniques;
  for (bool* flag : {&request.signaled, &batching, &unsignaled, &pooling})
    *flag = *reinterpret_cast<const u8*>(flag) != 0;  // a bool may hold only 0 or 1
  return request;
}

}  // namespace farseal::rnic
