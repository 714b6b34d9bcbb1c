// How the secure path uses a queue pair, the same for every provider.
#pragma once

#include <array>

#include "base/patience.h"
#include "fabric/queue_pair.h"
#include "secure_path/page_format.h"

namespace farseal::secure {

inline constexpr size_t requests_per_offload = 2;

// A NIC cannot hold a tweak for every page, so each transfer reconfigures its context. The configure goes
// under the same doorbell and is unsignaled: the data request's completion speaks for both.
inline std::array<fabric::WorkRequest, requests_per_offload> offload_chain(fabric::WorkRequest data, u32 key,
                                                                           Tweak tweak) {
  data.length = sealed_bytes;
  const fabric::WorkRequest configure{.id = data.id,
                                      .opcode = fabric::Opcode::configure,
                                      .signaled = false,
                                      .context = data.context,
                                      .key = key,
                                      .tweak = {tweak.page_id, tweak.version}};
  return {configure, data};
}

inline fabric::QueuePair& require_queue_pair(Platform& platform, fabric::Link& link, size_t work_requests) {
  fabric::QueuePair* queue_pair = link.create_queue_pair(work_requests);
  if (queue_pair == nullptr) platform.stop(Text("the RNIC has no queue pair left for ", link.node_name()));
  return *queue_pair;
}

inline fabric::ContextId require_context(Platform& platform, fabric::QueuePair& queue_pair) {
  const std::optional<fabric::ContextId> context = queue_pair.create_context();
  if (!context) platform.stop(Text("the RNIC has no crypto context left"));
  return *context;
}

// Polls a queue pair that has requests outstanding, and returns the id of one that succeeded. A failed
// request or a silence that outlasts `patience` stops the program.
inline std::optional<u64> poll_or_stop(Platform& platform, const fabric::Link& link,
                                       fabric::QueuePair& queue_pair, Patience& patience) {
  const std::optional<fabric::Completion> completion = queue_pair.poll();
  if (!completion) {
    if (!patience.exhausted()) return std::nullopt;
    platform.stop(Text("memory node ", link.node_name(), " has been silent for ", patience.limit_ms(),
                       " ms (--timeout)"));
  }
  if (completion->status != fabric::Status::success) {
    platform.stop(
        Text("a transfer with memory node ", link.node_name(), " failed: ", describe(completion->status)));
  }
  patience.renew();
  return completion->id;
}

}  // namespace farseal::secure
