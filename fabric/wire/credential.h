// Tenants and credential files: lines of NAME SECRET [QUOTA].
#pragma once

#include <optional>

#include "base/posix/word_file.h"
#include "crypto/cmac.h"

namespace farseal::fabric {

// The default is that of a node with no tenants file.
struct Credential {
  static constexpr u64 no_quota = ~u64{0};

  std::string name;
  secure::Block secret{};
  u64 quota_bytes = no_quota;  // only a node's own file counts
  std::string path{};          // of its credential file, if that can be read again

  ~Credential() { wipe(secret.data(), secret.size()); }
};

bool is_name(std::string_view word);

// These throw, naming the line and the cause but never a secret.
std::vector<Credential> parse_tenants(const posix::WordFile& file);
std::vector<Credential> read_tenants(const std::string& path);
Credential read_credential(const std::string& path);

// What the credential's file holds now, if that is still a credential of the same tenant. Never throws.
std::optional<Credential> read_again(const Credential& credential);

}  // namespace farseal::fabric
