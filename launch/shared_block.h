// The memory that a compute node shares with whoever runs its RNIC: the `farseal` command or, for a program
// started by itself, its own library. Both sides are trusted and come from one build.
#pragma once

#include "adios/dispatcher.h"
#include "dilos/counters.h"
#include "dilos/freshness/forest.h"
#include "fabric/rnic/device_memory.h"
#include "secure_path/crypto.h"

namespace farseal::launch {

inline constexpr size_t shared_block_bytes = 2 * mib;  // a power of two, since it is a PCI BAR in a guest

// Names the block, the DMA memory and the doorbell to a Linux program: three descriptors, with commas.
inline constexpr const char* launch_variable = "FARSEAL_LAUNCH";

// What a Linux compute node needs for frames in flight and staging.
inline constexpr size_t linux_dma_bytes = 8 * mib;

inline constexpr u64 default_timeout_ns = 5'000'000'000;
// Unless the user gives a timeout, a node on the network that no other can replace is waited for this long. A
// node's default --abandon-after is longer.
inline constexpr u64 default_outage_ns = 60'000'000'000;
inline constexpr u64 default_shed_after_ns = 200'000'000;

struct PagingSettings {
  u64 local_bytes;
  u64 timeout_ns;  // the longest that a node is waited for
  secure::Crypto crypto;
  secure::Cipher cipher;
  adios::FetchPolicy fetch;
  dilos::PrefetchPolicy prefetch;
  u64 workers;
  u64 shed_after_ns;
  freshness::ForestSettings forest{};

  // Null unless the versions are to be in trees.
  freshness::Forest* plant_forest(Platform& platform, fabric::Link& link, dilos::Counters& counters) const {
    return freshness::Forest::plant(platform, link, forest, local_bytes, timeout_ns, counters);
  }

  dilos::PagerSettings for_pager(secure::Route route, size_t lanes, freshness::Forest* planted) const {
    return {.local_bytes = local_bytes,
            .route = route,
            .cipher = cipher,
            .prefetch = prefetch,
            .timeout_ns = timeout_ns,
            .lanes = lanes,
            .versions = planted};
  }
};

struct GuestFacts {
  u64 tsc_hz;
  u64 wall_clock_ns;
  bool cpu_is_emulated;
  // How often the launcher has passed each signal on, and all of them.
  std::array<std::atomic<u32>, 32> signals;
  std::atomic<u32> all_signals;
};

struct NodeStatus {
  std::atomic<secure::Crypto> crypto_in_use;
  std::atomic<u32> serving;
  std::atomic<u32> finish_requested;
  std::atomic<u32> guest_exited;
  int guest_exit_status;
  alignas(cache_line_bytes) dilos::Counters counters;
};

// One of a guest's standard streams. The guest fills in a call and counts it in `posted`; the launcher makes
// the call and counts it in `served`.
struct Stream {
  std::atomic<u32> posted;
  std::atomic<u32> served;
  bool is_terminal;
  u32 length;
  i64 result;  // bytes, or -errno
  std::array<u8, 64 * kib> data;
};

// ivshmem's doorbell register takes a peer and a vector. Stream N has vector first_stream_vector + N.
inline constexpr u32 launcher_peer = 0;
inline constexpr u32 rnic_vector = 0;
inline constexpr u32 first_stream_vector = 1;
inline constexpr size_t stream_count = 3;

struct SharedBlock {
  u64 layout;  // shared_block_layout
  PagingSettings paging;
  u64 far_bytes;  // what the memory nodes had room for at the start
  u64 dma_bytes;  // the length of the file that the RNIC can reach, which for a guest is all its RAM
  GuestFacts guest;
  NodeStatus status;
  std::array<Stream, stream_count> streams;
  // A guest's keys. Unlike its RAM, the launcher locks this in memory, and wipes it however the guest ends.
  alignas(page_bytes) std::array<u8, 96 * kib> guest_secrets;
  rnic::DeviceMemory device;

  adios::Dispatcher::Queues packet_queues() {
    return {device.requests, device.replies, status.finish_requested};
  }
};
static_assert(sizeof(SharedBlock) <= shared_block_bytes);

// Tells two builds apart. Raise the version for a change that keeps the size.
inline constexpr u64 shared_block_version = 2;
inline constexpr u64 shared_block_layout = shared_block_version << 32 | sizeof(SharedBlock);

}  // namespace farseal::launch
