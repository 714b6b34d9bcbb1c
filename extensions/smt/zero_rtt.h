// The paper's 0-RTT exchange, with mutual authentication. docs/smt.md has the derivation. Calls throw a
// clause.
#pragma once

#include <deque>
#include <set>

#include "extensions/smt/ticket.h"

namespace farseal::smt {

// All of a client's first flight, which needs nothing from the server and so can be made ahead. It serves one
// session.
class EarlyHello {
 public:
  // The context is whatever else the two must agree on.
  EarlyHello(const Credentials& client, const Ticket& ticket, Suite suite, bool forward_secret,
             std::span<const u8> context);

  const Bytes& message() const { return message_; }
  Secret early_secret() const { return TrafficSecrets::from(suite_, smt_key_).client; }
  TrafficSecrets finish(std::span<const u8> answer) const;

 private:
  Suite suite_;
  bool forward_secret_;
  KeyShare share_;
  Secret smt_key_;
  Bytes message_;
};

// A server's tickets. Their private halves are only ever here, so a restart ends them and forgets no replay.
class TicketOffice {
 public:
  struct Acceptance {
    std::string client_name;
    Secret early_secret;
    TrafficSecrets secrets;
    Bytes answer;
  };

  TicketOffice(const Credentials& server, u64 life_s) : server_(server), life_s_(life_s) {}

  // It has at least half its life ahead.
  const Bytes& ticket(u64 now_s);
  Acceptance accept(std::span<const u8> hello, std::span<const u8> context, u64 now_s);

  // For idle time. The second gives false once there are enough.
  void wipe_expired(u64 now_s);
  bool pregenerate();

 private:
  struct Issued {
    KeyShare share;
    u64 expires_s;
    Bytes bytes{};
    std::set<pki::PublicKey> hellos{};
  };

  const Credentials& server_;
  u64 life_s_;
  std::deque<Issued> issued_;
  std::vector<KeyShare> standby_;
};

}  // namespace farseal::smt
