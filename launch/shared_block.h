// The memory that a compute node shares with whoever runs its RNIC: the `farseal` command or, for a program
// started by itself, its own library. Both sides are trusted and come from one build.
#pragma once

#include "adios/scheduler.h"
#include "dilos/counters.h"
#include "fabric/rnic/device_memory.h"
#include "secure_path/crypto.h"

namespace farseal::launch {

inline constexpr size_t shared_block_bytes = 2 * mib;  // a power of two, since it is a PCI BAR in a guest

// Names the block, the DMA memory and the doorbell to a Linux program: three descriptors, with commas.
inline constexpr const char* launch_variable = "FARSEAL_LAUNCH";

// What a Linux compute node needs for frames in flight and staging.
inline constexpr size_t linux_dma_bytes = 4 * mib;

// A guest's RAM beyond this much starts at 4 GiB, above the PCI hole. Its file has no hole.
inline constexpr u64 guest_low_ram_bytes = 2 * gib;

struct PagingSettings {
  u64 local_bytes;
  u64 timeout_ns;
  secure::Crypto crypto;
  adios::FetchPolicy fetch;
};

struct GuestFacts {
  u64 tsc_hz;
  u64 wall_clock_ns;
  bool cpu_is_emulated;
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
  GuestFacts guest;
  NodeStatus status;
  std::array<Stream, stream_count> streams;
  rnic::DeviceMemory device;
};
static_assert(sizeof(SharedBlock) <= shared_block_bytes);

// Tells two builds apart. Raise the version for a change that keeps the size.
inline constexpr u64 shared_block_version = 1;
inline constexpr u64 shared_block_layout = shared_block_version << 32 | sizeof(SharedBlock);

}  // namespace farseal::launch
