// The memory that a compute node shares with whoever runs its RNIC: the `farseal` command or, for a program
// started by itself, its own library. Both sides are trusted and come from one build.
#pragma once

#include "dilos/counters.h"
#include "fabric/rnic/device_memory.h"
#include "launch/missing_paths.h"
#include "launch/options.h"
#include "launch/share_calls.h"

namespace farseal::launch {

inline constexpr size_t shared_block_bytes = 4 * mib;  // a power of two, since it is a PCI BAR in a guest

// Names the block, the DMA memory and the doorbell to a Linux program: three descriptors, with commas.
inline constexpr const char* launch_variable = "FARSEAL_LAUNCH";

// What a Linux compute node needs for frames in flight and staging.
constexpr size_t linux_dma_bytes(size_t lanes) { return lanes <= 8 ? 8 * mib : 16 * mib; }

struct GuestFacts {
  u64 tsc_hz;
  u64 wall_clock_ns;  // 0 until the guest has rung clock_vector
  bool cpu_is_emulated;
  // How often the launcher has passed each signal on, and all of them.
  std::array<std::atomic<u32>, 32> signals;
  std::atomic<u32> all_signals;
};

// A request to move the cap, from the launcher to the pager's host. The launcher fills in `local_bytes` and
// counts the request in `posted`; the host fills in `refusal`, or empties it, and counts the request in
// `served`.
struct ResizeCall {
  std::atomic<u32> is_heard;  // a host waits for requests
  std::atomic<u32> posted;
  std::atomic<u32> served;
  u64 local_bytes;
  Text refusal;
};

// Frames that a guest no longer needs, for the launcher to give back to its machine. The guest counts a batch
// in `posted`, and leaves those frames alone until the launcher has counted it in `served`.
struct IdleFrames {
  std::atomic<u32> posted;
  std::atomic<u32> served;
  u32 count;
  std::array<u32, 4096> pages;  // of the file behind the guest's RAM
};

struct NodeStatus {
  std::atomic<secure::Crypto> crypto_in_use;
  std::atomic<u32> serving;
  std::atomic<u32> finish_requested;
  std::atomic<u32> guest_exited;
  int guest_exit_status;
  u64 link_delay_ns;
  rnic::NicModel nic_model;
  alignas(cache_line_bytes) dilos::Counters counters;

  // What --stats writes. Added delays shape the counters, so any are named as `inputs`.
  dilos::Counters::Json to_json() const {
    dilos::Counters::Json plain = counters.to_json(name_of(crypto_in_use));
    if (rnic::NicTimeline(nic_model, link_delay_ns).is_instant()) return plain;
    std::string_view unclosed = plain.view();
    unclosed.remove_suffix(std::string_view("}\n").size());
    return dilos::Counters::Json(unclosed, R"(, "inputs": {"link_delay_ns": )", link_delay_ns,
                                 R"(, "nic_offload_ns": )", nic_model.offload_ns, R"(, "nic_pcie_ns": )",
                                 nic_model.pcie_ns, R"(, "nic_megabits_per_second": )",
                                 nic_model.megabits_per_second, "}}\n");
  }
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
inline constexpr u32 idle_frames_vector = first_stream_vector + stream_count;
inline constexpr u32 share_vector = idle_frames_vector + 1;
inline constexpr u32 clock_vector = idle_frames_vector;  // its first ring, at boot

struct SharedBlock {
  u64 layout;             // shared_block_layout
  Options options{boot};  // without their text, which lies in the memory of whoever gave them
  u64 far_bytes;          // what the memory nodes had room for; it grows as others join
  u64 dma_bytes;          // the length of the file that the RNIC can reach, which for a guest is all its RAM
  bool is_traced;
  GuestFacts guest;
  NodeStatus status;
  ResizeCall resize;
  IdleFrames idle_frames;
  MissingPaths missing_paths;
  std::array<Stream, stream_count> streams;
  ShareChannel shares;
  // A guest's keys. Unlike its RAM, the launcher locks this in memory, and wipes it however the guest ends.
  alignas(page_bytes) std::array<u8, 96 * kib> guest_secrets;
  rnic::DeviceMemory device;
  dilos::TraceRing trace;

  // From here on, `timeout` is the longest that the pager waits for a transfer.
  void take_options(const Options& given) {
    options = given;
    status.link_delay_ns = given.number("link-delay");
    status.nic_model = given.nic_model();
    status.counters.cap_bytes.set(round_down(given.number("local"), page_bytes));
    if (given.uses_network()) options.put("timeout", given.outage_ns());
    options.replace_texts([](auto... /*text*/) { return std::string_view(); });
  }

  // Null unless the versions are to be in trees.
  freshness::Forest* create_forest(Platform& platform, fabric::Link& link) {
    const freshness::ForestSettings settings{.freshness = options.choice<freshness::Freshness>("freshness"),
                                             .depth = static_cast<u32>(options.number("tree-depth")),
                                             .cache_bytes = options.number("tree-cache")};
    return freshness::Forest::create_if_enabled(platform, link, settings, options.number("local"),
                                                options.number("timeout"), status.counters);
  }

  dilos::PagerSettings pager_settings(secure::Route route, size_t lanes, freshness::Forest* forest) {
    return {.local_bytes = options.number("local"),
            .route = route,
            .cipher = options.choice<secure::Cipher>("cipher"),
            .prefetch = options.choice<dilos::PrefetchPolicy>("prefetch"),
            .eviction = dilos::eviction_policies[options.choice<size_t>("eviction")].make,
            .timeout_ns = options.number("timeout"),
            .lanes = lanes,
            .versions = forest,
            .trace = is_traced ? &trace : nullptr};
  }

  adios::Dispatcher::Queues packet_queues() {
    return {device.requests, device.replies, status.finish_requested};
  }
};
static_assert(sizeof(SharedBlock) <= shared_block_bytes);

// Tells two builds apart. Raise the version for a change that keeps both sizes.
inline constexpr u64 shared_block_version = 3;
inline constexpr u64 shared_block_layout =
    shared_block_version << 48 | sizeof(Options) << 32 | sizeof(SharedBlock);

}  // namespace farseal::launch
