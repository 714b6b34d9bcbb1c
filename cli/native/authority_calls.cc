// The authority, as cli/farseal/authority.py calls it. A failed call leaves its reason for
// farseal_cli_error().
#include "extensions/handoff/authority.h"
#include "farseal.h"

using farseal::handoff::Authority;
using farseal::posix::or_error;

namespace {

template <typename Call>
bool succeeds(Call call) {
  return or_error(false, [&] {
    call();
    return true;
  });
}

}  // namespace

extern "C" {

FARSEAL_API bool farseal_authority_create(const char* folder) {
  return succeeds([&] { Authority::create(folder); });
}

FARSEAL_API bool farseal_authority_enrol(const char* folder, const char* name, const char* machine_file) {
  return succeeds([&] { Authority::enrol(folder, name, machine_file); });
}

FARSEAL_API bool farseal_authority_allow(const char* folder, const char* library) {
  return succeeds([&] { Authority::allow(folder, farseal::handoff::measure(library)); });
}

FARSEAL_API Authority* farseal_authority_start(const char* folder, const char* listen) {
  return or_error<Authority*>(nullptr, [&] { return new Authority(folder, listen); });
}

FARSEAL_API const char* farseal_authority_url(Authority* authority) { return authority->url().c_str(); }
FARSEAL_API void farseal_authority_stop(Authority* authority) { delete authority; }

}  // extern "C"
