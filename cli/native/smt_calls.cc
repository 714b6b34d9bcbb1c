// What the `farseal` command needs of SMT beyond include/farseal_smt.h. A failed call leaves its reason for
// farseal_cli_error().
#include "base/posix/error.h"
#include "extensions/smt/bridge.h"
#include "extensions/smt/handle.h"
#include "extensions/smt/proxy.h"

using farseal::u16;
using farseal::fabric::PacketClient;
using farseal::posix::or_error;
using namespace farseal::smt;

extern "C" {

FARSEAL_API bool farseal_smt_make_trial(const char* folder, const char* name) {
  return or_error(false, [&] {
    Credentials::make_trial(folder, {name});
    return true;
  });
}

// Returns a client to attach to the RNIC. The endpoint is its own until it is destroyed.
FARSEAL_API PacketClient* farseal_smt_bridge_create(farseal_smt* smt) {
  return or_error<PacketClient*>(nullptr, [&] { return new Bridge(smt->station); });
}

FARSEAL_API void farseal_smt_bridge_destroy(PacketClient* bridge, Bridge::Counters* last_counters) {
  *last_counters = static_cast<Bridge*>(bridge)->counters();
  delete bridge;
}

FARSEAL_API bool farseal_smt_proxy_entrance(farseal_smt* smt, int listener, const char* url, const char* name,
                                            const char* ticket, unsigned flags, int stop) {
  return or_error(false, [&] {
    const auto connect = [&] {
      const uint64_t session = farseal_smt_connect(smt, url, name, ticket, flags);
      if (session == 0) farseal::posix::fail(farseal_smt_error());
      return session;
    };
    proxy::run_entrance(smt->station, listener, connect, stop);
    return true;
  });
}

FARSEAL_API bool farseal_smt_proxy_exit(farseal_smt* smt, const char* host, u16 port, int stop) {
  return or_error(false, [&] {
    proxy::run_exit(smt->station, farseal::posix::resolve(host, port), stop);
    return true;
  });
}

}  // extern "C"
