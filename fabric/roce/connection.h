// One connection that we ask for: RDMA CM's exchange, and then a requester.
#pragma once

#include "fabric/roce/requester.h"

namespace farseal::roce {

class Device;

struct Call {
  u32 address = 0;
  u16 port = 0;
  cm::Offer offer{};
  cm::Answer answer{};  // that the peer must give
};

// It calls until it is answered or destroyed. Destroying it disconnects.
class Connection {
 public:
  Connection(Device& device, const Call& call);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Null until the peer has accepted. After start(), call flush().
  Requester* requester() { return requester_ ? &*requester_ : nullptr; }
  void flush(u64 now_ns);

  // Why it is broken, as a literal clause, or null.
  const char* fault() const { return requester_ ? requester_->fault() : fault_; }
  // Why it is neither open nor broken yet.
  const char* delay() const;
  void break_with(const char* fault);

 private:
  friend class Device;

  u64 advance(u64 now_ns);
  void receive(const cm::Message& message);
  void accept(const cm::Message& message, const cm::Reply& reply);
  cm::Message request() const;
  u64 transaction() const { return u64{number_} << 32; }

  Device& device_;
  Connection* next_ = nullptr;
  Call call_;
  u32 number_;  // the connection manager's, whose low bits are the queue pair's
  u32 peer_number_ = 0;
  Path path_;
  std::optional<Requester> requester_;

  const char* fault_ = nullptr;
  u64 call_again_ns_ = 0;
  u32 calls_ = 0;
  bool was_asked_to_wait_ = false;
  bool peer_has_left_ = false;
};

}  // namespace farseal::roce
