// The SMT paper's 0-RTT exchange, with mutual authentication. docs/smt.md has the derivation. A failure
// throws a clause for the caller to put in its message.
#pragma once

#include <deque>
#include <set>

#include "extensions/smt/ticket.h"

namespace farseal::smt {

// A client's whole first flight. It needs only the server's ticket, so it can be made before connecting. Each
// EarlyHello may be used for only one session.
class EarlyHello {
 public:
  // The keys are bound to `context`, which must be the same at the server.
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

// Issues a server's tickets, and accepts hellos made with them. The private keys exist only in this object,
// so a restart, which forgets the hellos already seen, also invalidates the tickets.
class TicketIssuer {
 public:
  struct Acceptance {
    std::string client_name;
    Secret early_secret;
    TrafficSecrets secrets;
    Bytes answer;
  };

  TicketIssuer(const Credentials& server, u64 life_s) : server_(server), life_s_(life_s) {}

  // Returns a ticket that has at least half of its life left.
  const Bytes& ticket(u64 now_s);
  Acceptance accept(std::span<const u8> hello, std::span<const u8> context, u64 now_s);

  // Work for idle time. pregenerate() makes one spare key share, or returns false if no more are needed.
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
