#pragma once

#include "base/bytes.h"

namespace farseal::rnic {

// The queue pairs of one of `threads` threads: number `first`, and every `threads`th after it. A pager opens
// its workers' queue pairs in a row, so this spreads them evenly.
struct Share {
  size_t first = 0;
  size_t threads = 1;
};

// Whatever carries out the requests in the software RNIC's rings.
class RingServer {
 public:
  virtual ~RingServer() = default;
  // Gives each queue pair of the share a short turn. False if none has any request, due or not.
  //
  // Threads may call this at once for different shares. They share the keys with no lock: as with a real NIC,
  // the driver uses a key only after its load has completed, and drops it only after its last transfer has.
  virtual bool serve(Share share) = 0;
  bool poll() { return serve({}); }
};

}  // namespace farseal::rnic
