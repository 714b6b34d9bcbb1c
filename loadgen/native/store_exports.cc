// Redis's and memcached's protocols as C functions, for farseal_loadgen/stores/session.py.
#include "farseal.h"
#include "loadgen/native/store_protocols.h"

using namespace farseal::loadgen;

extern "C" {

FARSEAL_API StreamProtocol* farseal_store_redis(const StoreSettings* settings) {
  return new Redis(*settings);
}

FARSEAL_API StreamProtocol* farseal_store_memcached(const StoreSettings* settings) {
  return new Memcached(*settings);
}

FARSEAL_API farseal::u64 farseal_store_wrong_replies(const StreamProtocol* store) {
  return static_cast<const Store*>(store)->wrong_replies();
}

FARSEAL_API const char* farseal_store_first_wrong(const StreamProtocol* store) {
  return static_cast<const Store*>(store)->first_wrong();
}

FARSEAL_API bool farseal_store_has_given_up(const StreamProtocol* store) {
  return static_cast<const Store*>(store)->has_given_up();
}

FARSEAL_API void farseal_store_destroy(StreamProtocol* store) { delete store; }
}
