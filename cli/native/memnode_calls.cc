// The memory node, as cli/farseal/memnode/ calls it. A failed call leaves its reason for farseal_cli_error().
#include "farseal.h"
#include "memnode/daemon.h"
#include "memnode/node_log.h"

using farseal::u64;
using farseal::fabric::Credential;
using farseal::memnode::Daemon;
using farseal::posix::or_error;

namespace {

// Valid until this thread's next call.
const char* lend(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

std::vector<Credential> parse_tenants(const char* path, std::string text) {
  return farseal::fabric::parse_tenants({"tenants file", path, std::move(text)});
}

std::string name_and_quota(const std::string& name, u64 quota_bytes) {
  return name + " " + (quota_bytes == Credential::no_quota ? "none" : std::to_string(quota_bytes));
}

}  // namespace

extern "C" {

// An empty path is none.
FARSEAL_API Daemon* farseal_memnode_start(const char* listen, u64 bytes, const char* backing,
                                          const char* tenants, u64 abandon_after_ns) {
  return or_error<Daemon*>(nullptr, [&] {
    farseal::memnode::start_log();
    return new Daemon({listen, bytes, backing, tenants, abandon_after_ns});
  });
}

FARSEAL_API void farseal_memnode_stop(Daemon* daemon) {
  delete daemon;
  farseal::memnode::flush_log();
}

FARSEAL_API void farseal_memnode_log(const char* line) { farseal::memnode::log_line(line); }
FARSEAL_API void farseal_memnode_log_refusal(const char* line) {
  farseal::memnode::log_refusal(farseal::memnode::Peer::stranger, farseal::Text(line));
}

FARSEAL_API void farseal_memnode_drain(Daemon* daemon) { daemon->drain(); }
FARSEAL_API const char* farseal_memnode_url(Daemon* daemon) { return lend(daemon->url()); }
FARSEAL_API const char* farseal_memnode_status(Daemon* daemon) { return lend(daemon->status_json()); }

FARSEAL_API const char* farseal_memnode_sessions(Daemon* daemon) { return lend(daemon->sessions_json()); }

// Takes the text of a tenants file. Gives a line NAME QUOTA KIND for each change, or null.
FARSEAL_API const char* farseal_memnode_set_tenants(Daemon* daemon, const char* path, const char* text,
                                                    size_t bytes) {
  return or_error<const char*>(nullptr, [&] {
    constexpr std::array kinds{" added\n", " revoked\n", " secret\n", " quota\n"};
    std::string lines;
    for (const auto& [account, kind] : daemon->set_tenants(parse_tenants(path, {text, bytes})))
      lines += name_and_quota(account->name, account->quota_bytes) + kinds.at(static_cast<size_t>(kind));
    return lend(lines);
  });
}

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

// A line NAME QUOTA for each tenant in the text of a tenants file, or null.
FARSEAL_API const char* farseal_memnode_tenant_quotas(const char* path, const char* text, size_t bytes) {
  return or_error<const char*>(nullptr, [&] {
    std::string lines;
    for (const Credential& tenant : parse_tenants(path, {text, bytes}))
      lines += name_and_quota(tenant.name, tenant.quota_bytes) + "\n";
    return lend(lines);
  });
}

// NAME:SECRET from a credential file, or null. The secret is in the 32 digits to which any is condensed.
FARSEAL_API const char* farseal_memnode_credential_word(const char* path) {
  return or_error<const char*>(nullptr, [&] {
    const Credential credential = farseal::fabric::read_credential(path);
    std::string word = credential.name + ":";
    for (const unsigned byte : credential.secret)
      word += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return lend(word);
  });
}

}  // extern "C"
