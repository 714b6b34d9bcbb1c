// The load loop as C functions, for farseal_loadgen/loop.py.
#include <new>

#include "farseal.h"
#include "loadgen/native/load_loop.h"

using farseal::fabric::PacketClient;
using farseal::loadgen::LoadLoop;
using farseal::loadgen::Plan;
using farseal::loadgen::Strays;

extern "C" {

// Returns a client to attach to the RNIC, or NULL if the plan makes no sense or memory is short.
FARSEAL_API PacketClient* farseal_load_create(const Plan* plan) {
  return LoadLoop::accepts(*plan) ? new (std::nothrow) LoadLoop(*plan) : nullptr;
}

FARSEAL_API bool farseal_load_finished(const PacketClient* loop) {
  return static_cast<const LoadLoop*>(loop)->finished();
}

// The loop must have finished.
FARSEAL_API void farseal_load_strays(const PacketClient* loop, Strays* strays) {
  *strays = static_cast<const LoadLoop*>(loop)->strays();
}

// The loop must be detached.
FARSEAL_API void farseal_load_destroy(PacketClient* loop) { delete loop; }
}
