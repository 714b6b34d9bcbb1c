// One-sided READs and WRITEs on one queue pair.
#pragma once

#include "fabric/verbs/connection.h"
#include "fabric/verbs/mkey_pool.h"

namespace farseal::verbs {

// The self-test's channels use it before the real one does.
struct Endpoint {
  std::unique_ptr<Connection> connection;  // null for a queue pair that is looped back
  QueuePair queue_pair;
};

class VerbsChannel final : public fabric::Channel {
 public:
  // The endpoint has nothing outstanding. With `mkeys`, its queue pair is an offloading one. A transfer that
  // lies in `local_memory`, which outlives the channel, is not copied.
  explicit VerbsChannel(std::shared_ptr<Endpoint> endpoint, std::unique_ptr<MkeyPool> mkeys = nullptr,
                        const ibv_mr* local_memory = nullptr);
  ~VerbsChannel() override;

  bool offloads(secure::Cipher cipher) const override {
    return mkeys_ != nullptr && cipher == secure::Cipher::xts_crc64;
  }

  u8* room_for_next() override { return staging_.data() + started_ % depth * secure::staging_bytes; }
  void start(const fabric::Transfer& transfer) override;
  void flush() override;
  std::optional<Done> poll() override;
  const char* fault() const override { return fault_; }
  void abandon() override;

  // Whether the fault is our own NIC's refusal, rather than the network's or the node's doing.
  bool refused_locally() const { return refused_locally_; }
  bool has_spoiled_mkey() const { return mkeys_ != nullptr && mkeys_->spoiled(); }

 private:
  Request& request_at(u64 serial) { return requests_[serial % depth]; }
  const char* objection_to(const fabric::Transfer& transfer) const;
  bool follows_read_of_same_bytes(const fabric::Transfer& write);
  int post_plain();
  int post_offloading();
  void add_configure(ibv_qp_ex* builder, const Request& request);
  void note_configured(u64 serial);
  Done finish(const Request& request);
  void watch_connection();
  void break_with(const char* fault, bool refused_locally = false);

  std::shared_ptr<Endpoint> endpoint_;
  LocalBuffer staging_;
  std::unique_ptr<MkeyPool> mkeys_;
  const ibv_mr* local_memory_;

  // finished_ <= posted_ <= started_
  u64 finished_ = 0;
  u64 posted_ = 0;
  u64 started_ = 0;
  u64 configures_awaited_ = 0;
  std::array<Request, depth> requests_{};

  // Here rather than on a signal handler's stack.
  std::array<ibv_send_wr, depth> chain_{};

  u64 watched_ns_ = 0;
  const char* fault_ = nullptr;
  bool refused_locally_ = false;
};

}  // namespace farseal::verbs
