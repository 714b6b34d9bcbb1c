// AES-GCM under a key that lives as long as the store. Each sealing has a version of its own, which is its
// nonce.
#pragma once

#include <gcrypt.h>

#include <memory>
#include <string_view>

#include "base/bytes.h"

namespace farseal::kv {

using Version = u64;  // 0 is none
inline constexpr size_t tag_bytes = 16;

class Sealer {
 public:
  Sealer();

  // In place, with the tag at the end. Whoever keeps the version can tell these bytes from any others.
  Version seal(std::span<u8> bytes);
  // Throws unless they are those.
  void open(std::span<u8> bytes, Version version, const char* what);
  // Keyed, so that nobody can choose keys that collide.
  std::array<u64, 2> hash(std::string_view key);

 private:
  void set_nonce(Version version);

  std::unique_ptr<gcry_cipher_handle, decltype(&gcry_cipher_close)> cipher_{nullptr, gcry_cipher_close};
  std::unique_ptr<gcry_mac_handle, decltype(&gcry_mac_close)> mac_{nullptr, gcry_mac_close};
  Version last_version_ = 0;
};

}  // namespace farseal::kv
