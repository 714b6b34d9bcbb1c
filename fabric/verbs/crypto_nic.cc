#include "fabric/verbs/crypto_nic.h"

#include <algorithm>

#include "crypto/page_format.h"

namespace farseal::verbs {
namespace {

CryptoAbilities lacking(const char* what) { return {.obstacle = what}; }
CryptoAbilities hindered(const char* why) { return {.obstacle = why, .obstacle_can_be_fixed = true}; }

bool makes_page_crcs(const mlx5dv_context& answer) {
  const mlx5dv_sig_caps& signatures = answer.sig_caps;
  return (answer.comp_mask & MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD) != 0 &&
         (signatures.block_prot & MLX5DV_SIG_PROT_CAP_CRC) != 0 &&
         (signatures.crc_type & MLX5DV_SIG_CRC_TYPE_CAP_CRC64_XP10) != 0 &&
         (signatures.block_size & MLX5DV_BLOCK_SIZE_CAP_4096) != 0;
}

struct KeyImport {
  std::array<u8, secure::xts256_key_bytes + sizeof(KeyTag)> plain;
  mlx5dv_dek_init_attr request;
};

}  // namespace

CryptoAbilities CryptoAbilities::of(const Device& device, bool have_nic_keys) {
  if (!device.is_mlx5()) return lacking("it is not an mlx5 device");
  if (!device.has_devx()) return hindered("its DEVX interface cannot be opened");

  mlx5dv_context answer{};
  answer.comp_mask = MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD | MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD;
  require_success(mlx5dv_query_device(device.context(), &answer), "query ", device.name());

  // The library never sets the plain AES_XTS bit.
  const mlx5dv_crypto_caps& crypto = answer.crypto_caps;
  const bool single_block = (crypto.crypto_engines & MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_SINGLE_BLOCK) != 0;
  const bool multi_block = (crypto.crypto_engines & MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_MULTI_BLOCK) != 0;
  if ((answer.comp_mask & MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD) == 0 ||
      (crypto.flags & MLX5DV_CRYPTO_CAPS_CRYPTO) == 0 || !(single_block || multi_block)) {
    return lacking("it has no AES-XTS engine");
  }
  if (crypto.failed_selftests != 0) return hindered("its crypto engine failed the firmware's self-tests");

  const bool wrapped = (crypto.wrapped_import_method & MLX5DV_CRYPTO_WRAPPED_IMPORT_METHOD_CAP_AES_XTS) != 0;
  if (wrapped && (crypto.flags & MLX5DV_CRYPTO_CAPS_WRAPPED_CRYPTO_OPERATIONAL) == 0)
    return hindered("it takes only wrapped keys, and has not been given a credential and an import KEK");
  if (wrapped && !have_nic_keys) return hindered("it takes only wrapped keys, which need --nic-keys");
  return {.multi_block = multi_block, .crc64 = makes_page_crcs(answer), .wrapped_keys = wrapped};
}

CryptoNic::CryptoNic(const Device& device, ibv_pd* domain, const CryptoAbilities& abilities,
                     const NicKeys* nic_keys)
    : device_(device), domain_(domain) {
  if (!abilities.wrapped_keys) return;
  nic_keys_ = nic_keys;

  // Wrapped or not, this is all that a login takes.
  const Secret<std::array<u8, NicKeys::credential_bytes + NicKeys::wrapping_bytes>> credential;
  nic_keys->wrap(nic_keys->credential(), *credential);
  mlx5dv_crypto_login_attr_ex login{};
  login.credential_id = nic_keys->credential_id();
  login.import_kek_id = nic_keys->import_kek_id();
  login.credential = credential->data();
  login.credential_len = credential->size();
  login_.reset(created(mlx5dv_crypto_login_create(device.context(), &login), "log in to ", device.name(),
                       " with credential ", login.credential_id, " and import KEK ", login.import_kek_id,
                       " of ", nic_keys->path()));
}

Dek CryptoNic::load_key(std::span<const u8> raw, const std::optional<KeyTag>& tag) const {
  const Secret<KeyImport> import;
  auto* end = std::ranges::copy(raw, import->plain.data()).out;
  if (tag) end = std::ranges::copy(*tag, end).out;
  const std::span<const u8> plain(import->plain.data(), end);

  mlx5dv_dek_init_attr& request = import->request;
  const std::span field(reinterpret_cast<u8*>(request.key), sizeof(request.key));
  if (nic_keys_ != nullptr) {
    nic_keys_->wrap(plain, field);
  } else {
    std::ranges::copy(plain, field.begin());
  }
  request.key_size =
      raw.size() == secure::xts256_key_bytes ? MLX5DV_CRYPTO_KEY_SIZE_256 : MLX5DV_CRYPTO_KEY_SIZE_128;
  request.has_keytag = tag.has_value();
  request.key_purpose = MLX5DV_CRYPTO_KEY_PURPOSE_AES_XTS;
  request.pd = domain_;
  // Also for a plaintext key, whose login is null: no mask would mean a wrapped key and the old login call.
  request.comp_mask = MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN;
  request.crypto_login = login_.get();
  Dek key(mlx5dv_dek_create(device_.context(), &request));
  wipe_stack();
  created(key.get(), "load a key into ", device_.name());
  return key;
}

}  // namespace farseal::verbs
