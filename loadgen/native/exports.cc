// The load loop and its UDP runner as C functions, for farseal_loadgen/loop.py and udp.py.
#include <new>

#include "base/posix/error.h"
#include "extensions/smt/handle.h"
#include "farseal.h"
#include "loadgen/native/smt_port.h"
#include "loadgen/native/udp_port.h"
#include "loadgen/native/udp_runner.h"

using farseal::u64;
using farseal::fabric::PacketClient;
using namespace farseal::loadgen;

extern "C" {

// Returns a client to attach to the RNIC or to a runner, or NULL if the plan makes no sense or memory is
// short.
FARSEAL_API PacketClient* farseal_load_create(const Plan* plan) {
  return LoadLoop::accepts(*plan) ? new (std::nothrow) LoadLoop(*plan) : nullptr;
}

FARSEAL_API void farseal_load_supply(PacketClient* loop, u64 total, bool complete) {
  static_cast<LoadLoop*>(loop)->supply(total, complete);
}

FARSEAL_API u64 farseal_load_settled(const PacketClient* loop) {
  return static_cast<const LoadLoop*>(loop)->settled();
}

FARSEAL_API bool farseal_load_finished(const PacketClient* loop) {
  return static_cast<const LoadLoop*>(loop)->finished();
}

// For these three the loop must be detached.
FARSEAL_API bool farseal_load_held(const PacketClient* loop) {
  return static_cast<const LoadLoop*>(loop)->held();
}

FARSEAL_API u64 farseal_load_strays(const PacketClient* loop) {
  const Strays& strays = static_cast<const LoadLoop*>(loop)->strays();
  return strays.duplicate + strays.unknown;
}

FARSEAL_API void farseal_load_destroy(PacketClient* loop) { delete loop; }

// Returns NULL with a reason for farseal_udp_failure(NULL).
FARSEAL_API UdpRunner* farseal_udp_start(const UdpSettings* settings, PacketClient* loop) {
  LoadLoop& own = *static_cast<LoadLoop*>(loop);
  return farseal::posix::or_error<UdpRunner*>(
      nullptr, [&] { return new UdpRunner(std::make_unique<UdpPort>(*settings, own), own); });
}

// The endpoint is the runner's until that has stopped.
FARSEAL_API UdpRunner* farseal_udp_start_on_smt(farseal_smt* smt, u64 session, PacketClient* loop) {
  LoadLoop& own = *static_cast<LoadLoop*>(loop);
  return farseal::posix::or_error<UdpRunner*>(
      nullptr, [&] { return new UdpRunner(std::make_unique<SmtPort>(smt->station, session, own), own); });
}

FARSEAL_API const char* farseal_udp_failure(const UdpRunner* runner) {
  return runner != nullptr ? runner->failure() : farseal::posix::last_error.c_str();
}

FARSEAL_API u64 farseal_udp_stop(UdpRunner* runner) { return runner->stop(); }

FARSEAL_API void farseal_udp_destroy(UdpRunner* runner) { delete runner; }
}
