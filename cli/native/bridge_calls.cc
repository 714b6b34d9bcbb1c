// The UDP bridge, as cli/farseal/measuring/bridge.py calls it.
#include "base/posix/error.h"
#include "fabric/packets/bridge.h"
#include "farseal.h"

using farseal::fabric::PacketClient;
using farseal::udp::Bridge;
using farseal::udp::BridgeCounters;

extern "C" {

// Returns a client to attach to the RNIC, or NULL with a reason for farseal_cli_error().
FARSEAL_API PacketClient* farseal_bridge_create(int socket) {
  return farseal::posix::or_error<PacketClient*>(nullptr, [&] { return new Bridge(socket); });
}

// The bridge must be detached.
FARSEAL_API void farseal_bridge_destroy(PacketClient* bridge, BridgeCounters* last_counters) {
  *last_counters = static_cast<Bridge*>(bridge)->counters();
  delete bridge;
}
}
