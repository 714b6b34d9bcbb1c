// How the secure path uses a queue pair, the same for every provider.
#pragma once

#include <array>

#include "base/patience.h"
#include "crypto/page_format.h"
#include "fabric/queue_pair.h"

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

// Behind a link that watches its nodes, this is only for an RNIC that has itself gone silent.
inline Patience patience_with(Platform& platform, const fabric::Link& link, u64 timeout_ns) {
  constexpr u64 timeouts = 12;  // one for each copy in turn, and some
  return {platform, link.watches_its_nodes() ? timeouts * timeout_ns + 1'000'000'000 : timeout_ns};
}

// Polls a queue pair that has requests outstanding. A silence that outlasts `patience` stops the program, and
// so does any failure but `no_good_copy`, which only the page's owner can put in words. With
// `survives_nodes`, the owner gets the nodes' other failures too.
inline std::optional<fabric::Completion> poll_or_stop(Platform& platform, const fabric::Link& link,
                                                      fabric::QueuePair& queue_pair, Patience& patience,
                                                      bool survives_nodes = false) {
  const std::optional<fabric::Completion> completion = queue_pair.poll();
  if (!completion) {
    if (!patience.exhausted()) return std::nullopt;
    platform.stop(Text("memory node ", link.node_name(), " has been silent for ", patience.limit_ms(),
                       " ms (--timeout)"));
  }
  if (completion->status != fabric::Status::success && completion->status != fabric::Status::no_good_copy &&
      !(survives_nodes && is_nodes_failure(completion->status))) {
    if (const char* why = queue_pair.failure()) platform.stop(Text(why));
    platform.stop(
        Text("a transfer with memory node ", link.node_name(), " failed: ", describe(completion->status)));
  }
  patience.renew();
  return completion;
}

}  // namespace farseal::secure
