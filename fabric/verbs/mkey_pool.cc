#include "fabric/verbs/mkey_pool.h"

#include "crypto/crc64.h"

namespace farseal::verbs {
namespace {

struct Trailer {
  u64 crc;
  u64 pad;
};
static_assert(sizeof(Trailer) == secure::trailer_bytes);

Trailer& trailer_of(const Request& request) { return *reinterpret_cast<Trailer*>(request.staging); }

// The NIC puts the CRC after the page's 4,096 bytes, and takes the pad for a second block that never ends.
void set_signature(mlx5dv_qp_ex* builder) {
  const mlx5dv_sig_crc crc{.type = MLX5DV_SIG_CRC_TYPE_CRC64_XP10, .seed = ~u64{0}};
  mlx5dv_sig_block_domain wire{};
  wire.sig_type = MLX5DV_SIG_TYPE_CRC;
  wire.sig.crc = &crc;
  wire.block_size = MLX5DV_BLOCK_SIZE_4096;

  mlx5dv_sig_block_attr signature{};
  signature.wire = &wire;
  signature.check_mask = MLX5DV_SIG_MASK_CRC64_XP10;  // zero would silently check nothing
  mlx5dv_wr_set_mkey_sig_block(builder, &signature);
}

void set_cipher(mlx5dv_qp_ex* builder, const MkeySetting& setting) {
  mlx5dv_crypto_attr cipher{};
  cipher.crypto_standard = MLX5DV_CRYPTO_STANDARD_AES_XTS;
  cipher.encrypt_on_tx = true;
  cipher.signature_crypto_order = MLX5DV_SIGNATURE_CRYPTO_ORDER_SIGNATURE_BEFORE_CRYPTO_ON_TX;
  cipher.data_unit_size = MLX5DV_BLOCK_SIZE_4160;  // there is no 4112, so a page is one short unit
  std::memcpy(cipher.initial_tweak, &setting.tweak, sizeof(cipher.initial_tweak));
  cipher.dek = setting.key;
  std::memcpy(cipher.keytag, setting.key_tag.data(), sizeof(cipher.keytag));
  mlx5dv_wr_set_mkey_crypto(builder, &cipher);
}

mlx5dv_mkey* try_to_create_mkey(ibv_pd* domain, CrcBy crc_by) {
  mlx5dv_mkey_init_attr wanted{};
  wanted.pd = domain;
  wanted.create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO;
  if (crc_by == CrcBy::nic) wanted.create_flags |= MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE;
  wanted.max_entries = 2;
  return mlx5dv_create_mkey(&wanted);
}

}  // namespace

Mkey create_mkey(ibv_pd* domain, CrcBy crc_by) {
  return Mkey(created(try_to_create_mkey(domain, crc_by), "create an mkey"));
}

void configure_mkey(ibv_qp_ex* builder, mlx5dv_mkey* mkey, const MkeySetting& setting) {
  mlx5dv_qp_ex* mlx5 = mlx5dv_qp_ex_from_ibv_qp_ex(builder);
  const bool with_signature = setting.crc_by == CrcBy::nic;
  const std::array layout{setting.page, setting.trailer};
  mlx5dv_mkey_conf_attr defaults{};

  builder->wr_flags = IBV_SEND_INLINE | (setting.signaled ? IBV_SEND_SIGNALED : 0);
  mlx5dv_wr_mkey_configure(mlx5, mkey, with_signature ? 4 : 3, &defaults);
  mlx5dv_wr_set_mkey_access_flags(mlx5, IBV_ACCESS_LOCAL_WRITE);
  mlx5dv_wr_set_mkey_layout_list(mlx5, layout.size(), layout.data());
  // Every time, since only this reloads the CRC's seed, and the last pad has been through the CRC.
  if (with_signature) set_signature(mlx5);
  set_cipher(mlx5, setting);
}

MkeyPool::MkeyPool(const ibv_mr& pages, std::span<const Dek> keys, CrcBy crc_by, size_t requests_in_flight)
    : pages_(pages), keys_(keys), crc_by_(crc_by) {
  while (mkeys_.size() < requests_in_flight) mkeys_.push_back(create_mkey(pages.pd, crc_by));
}

const char* MkeyPool::objection_to(const fabric::Transfer& transfer) const {
  if (transfer.key_number >= keys_.size() || keys_[transfer.key_number] == nullptr)
    return "a transfer had a key that was never loaded";
  if (transfer.length != secure::sealed_bytes) return "a transfer with a key was not of one page";
  return covers(pages_, transfer.local, page_bytes) ? nullptr : "a page lay outside local memory";
}

void MkeyPool::stage_trailer(const Request& request) const {
  if (request.transfer.reading) {
    trailer_of(request) = {.crc = 0, .pad = ~u64{0}};  // a pad that the NIC leaves unwritten must not pass
  } else {
    trailer_of(request) = {.crc = crc_by_ == CrcBy::cpu ? secure::page_crc64(request.transfer.local) : 0,
                           .pad = 0};
  }
}

bool MkeyPool::replace_mkey(const Request& request) {
  Mkey made(try_to_create_mkey(pages_.pd, crc_by_));
  if (made == nullptr) return false;
  mkeys_[request.serial % mkeys_.size()] = std::move(made);
  return true;
}

void MkeyPool::configure(ibv_qp_ex* builder, const Request& request, const ibv_mr& staging,
                         bool signaled) const {
  const fabric::Transfer& transfer = request.transfer;
  const size_t made_by_nic = crc_by_ == CrcBy::nic ? offsetof(Trailer, pad) : 0;
  configure_mkey(builder, mkey_of(request),
                 {.crc_by = crc_by_,
                  .page = piece_of(pages_, transfer.local, page_bytes),
                  .trailer = piece_of(staging, request.staging + made_by_nic, sizeof(Trailer) - made_by_nic),
                  .key = keys_[transfer.key_number].get(),
                  .tweak = transfer.tweak,
                  .signaled = signaled});
}

// An mkey's addresses start at 0, and the length counts bytes on the wire.
ibv_sge MkeyPool::page_of(const Request& request) const {
  return {.addr = 0, .length = secure::sealed_bytes, .lkey = mkey_of(request)->lkey};
}

bool MkeyPool::read_intact_page(const Request& request) {
  const Trailer& trailer = trailer_of(request);
  if (crc_by_ == CrcBy::cpu)
    return ((trailer.crc ^ secure::page_crc64(request.transfer.local)) | trailer.pad) == 0;

  mlx5dv_mkey_err record{};
  if (mlx5dv_mkey_check(mkey_of(request), &record) != 0) {
    spoiled_ = true;  // rdma-core 44.0 can answer a bad CRC with EINVAL, and then keeps the record
    return false;
  }
  return record.err_type == MLX5DV_MKEY_NO_ERR && trailer.pad == 0;
}

}  // namespace farseal::verbs
