// The memory node, as cli/farseal/memnode/ calls it. A failed call leaves its reason for farseal_cli_error().
#include "farseal.h"
#include "memnode/daemon.h"

using farseal::u64;
using farseal::memnode::Daemon;
using farseal::posix::or_error;

namespace {

// Valid until this thread's next call.
const char* lend(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

}  // namespace

extern "C" {

// An empty path is none.
FARSEAL_API Daemon* farseal_memnode_start(const char* listen, u64 bytes, const char* backing,
                                          const char* tenants, u64 abandon_after_ns) {
  return or_error<Daemon*>(nullptr, [&] {
    return new Daemon({listen, bytes, backing, tenants, abandon_after_ns});
  });
}

FARSEAL_API void farseal_memnode_stop(Daemon* daemon) { delete daemon; }
FARSEAL_API void farseal_memnode_drain(Daemon* daemon) { daemon->drain(); }
FARSEAL_API const char* farseal_memnode_url(Daemon* daemon) { return lend(daemon->url()); }
FARSEAL_API const char* farseal_memnode_status(Daemon* daemon) { return lend(daemon->status_json()); }

FARSEAL_API bool farseal_memnode_announce(Daemon* daemon, const char* pool, const char* advertised) {
  return or_error(false, [&] {
    daemon->announce(pool, advertised);
    return true;
  });
}

// These give the URL as it is usually written, or null.
FARSEAL_API const char* farseal_memnode_check_url(const char* url) {
  return or_error<const char*>(nullptr, [&] { return lend(farseal::fabric::NodeAddress::parse(url).url()); });
}

FARSEAL_API const char* farseal_memnode_check_pool(const char* url) {
  return or_error<const char*>(nullptr, [&] {
    farseal::pool::check_url(url);
    return lend(url);
  });
}

// The names in the text of a tenants file, with a space after each, or null.
FARSEAL_API const char* farseal_memnode_tenant_names(const char* path, const char* text, size_t bytes) {
  return or_error<const char*>(nullptr, [&] {
    std::string names;
    for (const auto& tenant : farseal::fabric::parse_tenants({"tenants file", path, {text, bytes}}))
      names += tenant.name + " ";
    return lend(names);
  });
}

// NAME:SECRET from a credential file, or null. The secret is in the 32 digits to which any is condensed.
FARSEAL_API const char* farseal_memnode_credential_word(const char* path) {
  return or_error<const char*>(nullptr, [&] {
    const farseal::fabric::Credential credential = farseal::fabric::read_credential(path);
    std::string word = credential.name + ":";
    for (const unsigned byte : credential.secret)
      word += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return lend(word);
  });
}

}  // extern "C"
