// Tenants and credential files: lines of NAME SECRET [QUOTA].
#pragma once

#include "base/posix/word_file.h"
#include "crypto/cmac.h"

namespace farseal::fabric {

// The default is that of a node with no tenants file.
struct Credential {
  static constexpr u64 no_quota = ~u64{0};

  std::string name;
  secure::Block secret{};
  u64 quota_bytes = no_quota;  // only a node's own file counts

  ~Credential() { wipe(secret.data(), secret.size()); }
};

// These throw, naming the line and the cause but never a secret.
std::vector<Credential> parse_tenants(const posix::WordFile& file);
std::vector<Credential> read_tenants(const std::string& path);
Credential read_credential(const std::string& path);

}  // namespace farseal::fabric
