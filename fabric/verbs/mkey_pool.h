// The mkeys of one queue pair. An mkey is mlx5's view of a page: memory, a key, a tweak and a CRC.
#pragma once

#include "fabric/verbs/crypto_nic.h"
#include "fabric/verbs/request.h"

namespace farseal::verbs {

using Mkey = Handle<mlx5dv_mkey, mlx5dv_destroy_mkey>;

// Who makes and checks a page's CRC. The bytes on the wire are the same.
enum class CrcBy : u8 { nic, cpu };

Mkey create_mkey(ibv_pd* domain, CrcBy crc_by);

struct MkeySetting {
  CrcBy crc_by;
  ibv_sge page;
  ibv_sge trailer;  // the part that the NIC does not make
  mlx5dv_dek* key;
  secure::Tweak tweak;
  KeyTag key_tag{};
  bool signaled = false;
};

// Adds a configure to the open batch. The library fences the request that follows it.
void configure_mkey(ibv_qp_ex* builder, mlx5dv_mkey* mkey, const MkeySetting& setting);

// Nothing stops a configure from overtaking a transfer that still uses the mkey, so each request in flight
// has its own.
class MkeyPool {
 public:
  // The pool refers to `pages`, where plaintext lies, and to `keys`, which are indexed by key number.
  MkeyPool(const ibv_mr& pages, std::span<const Dek> keys, CrcBy crc_by, size_t requests_in_flight);

  const char* objection_to(const fabric::Transfer& transfer) const;
  void stage_trailer(const Request& request) const;
  // Gives the request a new mkey, as a design without a pool would. False if the NIC has none.
  [[nodiscard]] bool replace_mkey(const Request& request);
  void configure(ibv_qp_ex* builder, const Request& request, const ibv_mr& staging, bool signaled) const;
  // What the data request must name as its local memory.
  ibv_sge page_of(const Request& request) const;

  // A READ of a bad page completes with success. This must follow each one's completion.
  [[nodiscard]] bool read_intact_page(const Request& request);
  // Whether an mkey is stuck with the record of a bad page. The pool is then of no more use.
  bool spoiled() const { return spoiled_; }

 private:
  mlx5dv_mkey* mkey_of(const Request& request) const { return mkeys_[request.serial % mkeys_.size()].get(); }

  const ibv_mr& pages_;
  std::span<const Dek> keys_;
  CrcBy crc_by_;
  std::vector<Mkey> mkeys_;
  bool spoiled_ = false;
};

}  // namespace farseal::verbs
