// The software RNIC's registers and rings, shared by its engine and its driver. All zeros is the reset state.
//
// Each counter has one writer. An emulated guest's locked instructions and fences do not reach other host
// threads, so nothing here depends on them.
#pragma once

#include <array>
#include <atomic>

#include "fabric/packets/packet_ring.h"
#include "fabric/queue_pair.h"

namespace farseal::rnic {

inline constexpr size_t max_queue_pairs = 31;  // each has a bit in a 32-bit word
inline constexpr size_t max_threads = 17;      // one for requests, and one for each four of 64 workers
inline constexpr size_t ring_entries = 256;
inline constexpr size_t contexts_per_queue_pair = ring_entries / 2;

struct alignas(cache_line_bytes) SendEntry {
  fabric::WorkRequest request;
};
static_assert(sizeof(SendEntry) == cache_line_bytes);

struct alignas(32) CompletionEntry {
  u64 id;
  u64 requests_done;              // send entries before this one are free again
  fabric::ContextId bad_context;  // the context whose page failed its check, if any
  fabric::Status status;
  fabric::CopySet copy;
  std::atomic<u64> number;  // counts from 1, and is written last
};

struct QueuePairRings {
  alignas(cache_line_bytes) std::atomic<u64> doorbell;  // requests posted so far
  std::array<SendEntry, ring_entries> requests;
  alignas(cache_line_bytes) std::array<CompletionEntry, ring_entries> completions;
  std::array<char, 400> failure;  // written before the completion that it explains

  // For the engine, which keeps the `count` of completions.
  void complete(u64& count, const fabric::Completion& completion, u64 requests_done,
                fabric::ContextId bad_context) {
    CompletionEntry& entry = completions[count % ring_entries];
    entry.id = completion.id;
    entry.requests_done = requests_done;
    entry.bad_context = bad_context;
    entry.status = completion.status;
    entry.copy = completion.copy;
    entry.number.store(++count, std::memory_order_release);
  }
};

struct DeviceMemory {
  u64 node_bytes;
  std::array<char, 128> node_name;
  bool watches_its_nodes;
  bool takes_extents_back;
  bool offloads_in_hardware;
  u32 links_queue_pairs;  // 0 if there is no link behind the RNIC to limit them
  std::atomic<u32> queue_pairs_open;
  // A bit for each queue pair whose thread sleeps. The doorbell wakes every thread, so whoever rings it first
  // clears all the bits.
  alignas(cache_line_bytes) std::atomic<u32> engine_asleep;
  alignas(cache_line_bytes) std::atomic<u32> server_asleep;  // a futex, on Linux
  std::array<QueuePairRings, max_queue_pairs> queue_pairs;
  fabric::PacketRing requests;
  fabric::PacketRing replies;
};

}  // namespace farseal::rnic
