// The file behind --nic-keys: the secrets that an administrator has stored in a NIC that takes only wrapped
// keys. docs/rdma.md has the format.
#pragma once

#include <string>

#include "fabric/verbs/secret.h"

namespace farseal::verbs {

class NicKeys {
 public:
  static constexpr size_t credential_bytes = 40;
  static constexpr size_t wrapping_bytes = 8;

  // Throws with the line and the cause, and never quotes the file.
  explicit NicKeys(std::string path);

  const std::string& path() const { return path_; }
  u32 credential_id() const { return values_->credential_id; }
  u32 import_kek_id() const { return values_->import_kek_id; }
  std::span<const u8> credential() const { return values_->credential; }

  // AES-KW under the import KEK. `wrapped` has room for `wrapping_bytes` more than `plain`.
  void wrap(std::span<const u8> plain, std::span<u8> wrapped) const;

 private:
  struct Values {
    u32 credential_id;
    u32 import_kek_id;
    std::array<u8, credential_bytes> credential;
    std::array<u8, 32> import_kek;
    size_t import_kek_bytes;
  };
  enum class Field : u8;

  const char* set(Field field, std::span<const std::string> value);

  std::string path_;
  Secret<Values> values_;
};

}  // namespace farseal::verbs
