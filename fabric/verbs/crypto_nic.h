// What an mlx5 device can offload, and the keys that it holds.
#pragma once

#include <infiniband/mlx5dv.h>

#include <array>
#include <optional>

#include "fabric/verbs/device.h"
#include "fabric/verbs/nic_keys.h"

namespace farseal::verbs {

using Dek = Handle<mlx5dv_dek, mlx5dv_dek_destroy>;  // a data encryption key, inside the NIC
using KeyTag = std::array<u8, 8>;

struct CryptoAbilities {
  static CryptoAbilities of(const Device& device, bool have_nic_keys);

  const char* obstacle = nullptr;  // why it cannot offload, as a clause
  bool obstacle_can_be_fixed = false;
  bool multi_block = false;
  bool crc64 = false;
  bool wrapped_keys = false;
};

// Its keys go before it does.
class CryptoNic {
 public:
  // The device has no obstacle. If it takes only wrapped keys, this logs in with `nic_keys` and keeps them.
  CryptoNic(const Device& device, ibv_pd* domain, const CryptoAbilities& abilities, const NicKeys* nic_keys);

  // `raw` is an XTS key. With a tag, the NIC refuses a transfer that does not repeat it.
  Dek load_key(std::span<const u8> raw, const std::optional<KeyTag>& tag = std::nullopt) const;

 private:
  const Device& device_;
  ibv_pd* domain_;
  const NicKeys* nic_keys_ = nullptr;  // null if it takes plaintext keys
  Handle<mlx5dv_crypto_login_obj, mlx5dv_crypto_login_destroy> login_;
};

}  // namespace farseal::verbs
