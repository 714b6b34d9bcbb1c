// How long to wait for a memory node's answer on one connection, before another is tried.
#pragma once

#include <algorithm>

#include "base/bytes.h"

namespace farseal::fabric {

// A short first try soon replaces a connection that died in silence, and longer ones let a slow node answer.
// Tries shorten again as `waited_ns` nears `outage_ns`, so that a node which returns late is still found in
// time. A node that is known to be slow gets time for the round trips of a handshake from the start.
constexpr u64 try_length_ns(u64 timeout_ns, u64 outage_ns, u64 waited_ns, u64 round_trip_ns) {
  constexpr u64 round_trips = 8;
  waited_ns %= std::max<u64>(outage_ns, 1);
  return std::max({timeout_ns / 2, std::min(2 * waited_ns, (outage_ns - waited_ns) / 2),
                   std::min(round_trips * round_trip_ns, outage_ns / 2)});
}

}  // namespace farseal::fabric
