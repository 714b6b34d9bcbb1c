// What all parts of a cluster share.
#pragma once

#include <thread>

#include <algorithm>

#include "base/posix/flag.h"
#include "base/posix/log.h"
#include "fabric/cluster/allocator.h"
#include "fabric/cluster/extents.h"
#include "fabric/cluster/providers.h"
#include "fabric/wire/credential.h"

namespace farseal::fabric {

struct SharedState {
  Credential credential;
  u64 replicas;
  u64 timeout_ns;  // after this much silence, other nodes take a node's place
  u64 outage_ns;   // after this much silence, a node is given up even if none can replace it
  Allocation allocation;
  NodeCounters& counters;
  Providers providers;
  std::function<u64()> bytes_to_reserve;
  bool is_for_disk;
  ExtentTable extents;
  u32 channels = paging_channels(std::thread::hardware_concurrency());

  // The cluster's clock. It advances once a tick, and stands still while this process is stopped (Ctrl-Z, a
  // debugger), so that no node is blamed for the pause. It is never 0.
  std::atomic<u64> clock_ns{1};
  std::atomic<u64> last_unsatisfiable_wait{0};  // waits for an extent, numbered up to this, cannot succeed
  std::atomic<bool> lacks_room{false};  // in the rebuilder's latest pass, no node could take some copy
  std::atomic<u64> room_awaited_ns{0};  // when a write was last seen to have waited long for an extent
  std::atomic<bool> has_failed{false};
  std::mutex arriving{};
  u64 arrivals = 0;  // of members at nodes that were new to them; guarded by `arriving`

  posix::Flag stopping{};
  posix::Flag channels_unused{};  // raised after `stopping`, once the keeper and the rebuilder have ended
  posix::Flag wake_keeper{};
  posix::Flag wake_rebuilder{};

  // A failed transfer stops the program, and the message that names the cause should be the last one logged.
  template <typename... Parts>
  void log(const Parts&... parts) const {
    if (!has_failed) posix::log(parts...);
  }

  u64 now_ns() const { return clock_ns.load(std::memory_order_relaxed); }
  u64 since(u64 then_ns) const { return std::max(now_ns(), then_ns) - then_ns; }
  u64 tick_ns() const { return std::clamp<u64>(timeout_ns / 50, 1'000'000, 20'000'000); }
  // How long a node may hold up a transfer that another copy could serve, before it is called slow. Only
  // waits beyond `prompt_ns` count towards that.
  u64 longest_lag_ns() const { return std::clamp<u64>(timeout_ns / 10, 500'000'000, 1'500'000'000); }
  u64 prompt_ns() const { return longest_lag_ns() / 5; }
  // Returns whether a wait that nothing can shorten has lasted long enough to tell the user of it.
  bool has_waited_long(u64 since_ns) const { return since(since_ns) > 2 * longest_lag_ns(); }
  // Returns whether a wait has exceeded outage_ns. The two extra ticks let a wholly silent node be reported
  // as silent first.
  bool has_exceeded_outage(u64 since_ns) const { return since(since_ns) > outage_ns + 2 * tick_ns(); }
};

}  // namespace farseal::fabric
