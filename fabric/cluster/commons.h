// What all parts of a cluster share.
#pragma once

#include <algorithm>

#include "fabric/cluster/allocator.h"
#include "fabric/cluster/extents.h"
#include "fabric/cluster/providers.h"
#include "fabric/credential.h"
#include "posix/flag.h"

namespace farseal::fabric {

struct Commons {
  Credential credential;
  u64 replicas;
  u64 timeout_ns;
  Allocation allocation;
  NodeCounters& counters;
  Providers providers;
  ExtentTable extents{};

  // Moves once a tick, and stands still while this process does (Ctrl-Z, a debugger), so that no node is
  // blamed for that. Never 0.
  std::atomic<u64> clock_ns{1};
  std::atomic<u64> hopeless_waits{0};  // no node can or will find an extent for the waits up to this number

  posix::Flag stopping{};
  posix::Flag channels_unused{};  // after `stopping`, once the keeper and the rebuilder have ended
  posix::Flag wake_keeper{};
  posix::Flag wake_rebuilder{};

  u64 now_ns() const { return clock_ns.load(std::memory_order_relaxed); }
  u64 since(u64 then_ns) const { return std::max(now_ns(), then_ns) - then_ns; }
  u64 tick_ns() const { return std::clamp<u64>(timeout_ns / 50, 1'000'000, 20'000'000); }
  // A little over the timeout, so that a node that is silent altogether is called that first.
  bool has_waited_in_vain(u64 since_ns) const { return since(since_ns) > timeout_ns + 2 * tick_ns(); }
};

}  // namespace farseal::fabric
