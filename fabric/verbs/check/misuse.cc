#include "fabric/verbs/check/misuse.h"

#include "crypto/known_answer.h"
#include "fabric/verbs/check/loopback.h"

namespace farseal::verbs {
namespace {

constexpr KeyTag right_tag{'f', 'a', 'r', 's', 'e', 'a', 'l', '1'};
constexpr KeyTag wrong_tag{'f', 'a', 'r', 's', 'e', 'a', 'l', '2'};
constexpr u32 broken_block_bytes = secure::sealed_bytes - 8;  // XTS here takes only whole AES blocks

Dek load_tagged_key(const CryptoNic& nic) {
  std::array<u8, secure::xts128_key_bytes> raw{};
  secure::known_key(raw);
  return nic.load_key(raw, right_tag);
}

class RawRequests {
 public:
  RawRequests(const Device& device, ibv_pd* domain, const CryptoNic& nic)
      : buffer_(domain, secure::sealed_bytes),
        key_(load_tagged_key(nic)),
        mkey_(create_mkey(domain, CrcBy::cpu)),
        loopback_(device, domain, QueuePair::Role::offloading_requester),
        builder_(ibv_qp_to_qp_ex(loopback_.endpoint()->queue_pair.get())) {}

  std::optional<std::string> write(u32 length, const KeyTag& tag) {
    ibv_wr_start(builder_);
    configure_mkey(builder_, mkey_.get(),
                   {.crc_by = CrcBy::cpu,
                    .page = piece_of(buffer_.region(), buffer_.data(), page_bytes),
                    .trailer = piece_of(buffer_.region(), buffer_.data() + page_bytes, secure::trailer_bytes),
                    .key = key_.get(),
                    .tweak = secure::known_tweak(),
                    .key_tag = tag});
    builder_->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(builder_, loopback_.scratch().key, loopback_.scratch().address);
    ibv_wr_set_sge(builder_, mkey_->lkey, 0, length);
    return complete();
  }

  // Only windows and mkeys can be invalidated.
  std::optional<std::string> invalidate_region() {
    ibv_wr_start(builder_);
    builder_->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_local_inv(builder_, buffer_.region().lkey);
    return complete();
  }

 private:
  std::optional<std::string> complete() {
    if (const int error = ibv_wr_complete(builder_))
      return std::string("not posted, ") + std::strerror(error);
    const posix::Deadline deadline = Loopback::deadline();
    ibv_wc completion{};
    int found = 0;
    while ((found = ibv_poll_cq(loopback_.endpoint()->queue_pair.completions(), 1, &completion)) == 0) {
      if (deadline.left_ms() == 0) posix::fail("a request never completed");
    }
    if (found < 0) posix::fail("the completion queue failed");
    if (completion.status == IBV_WC_SUCCESS) return std::nullopt;
    return Text("status ", static_cast<u32>(completion.status), ", ", ibv_wc_status_str(completion.status),
                " (vendor ", Hex{completion.vendor_err}, ")")
        .c_str();
  }

  LocalBuffer buffer_;
  Dek key_;
  Mkey mkey_;
  Loopback loopback_;
  ibv_qp_ex* builder_;
};

}  // namespace

std::optional<std::string> refusal_of(Misuse misuse, const Device& device, ibv_pd* domain,
                                      const CryptoNic& nic) {
  RawRequests requests(device, domain, nic);
  // Otherwise a refusal would say nothing about the misuse.
  if (const std::optional<std::string> refusal = requests.write(secure::sealed_bytes, right_tag))
    posix::fail("a proper request with a key tag failed: ", *refusal);
  if (misuse == Misuse::bad_invalidate) return requests.invalidate_region();
  return misuse == Misuse::bad_length ? requests.write(broken_block_bytes, right_tag)
                                      : requests.write(secure::sealed_bytes, wrong_tag);
}

}  // namespace farseal::verbs
