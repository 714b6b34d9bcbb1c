// The tenant's end of a session with one memory node: the handshake, and the signing of what follows it. It
// does no input or output.
#pragma once

#include "base/text.h"
#include "fabric/wire/conversation.h"

namespace farseal::wire {

// On each control connection, send the result of greet(). Then give each message that arrives to advance()
// and do as it says, until the session is established.
class TenantSession {
 public:
  struct Step {
    enum class Kind : u8 {
      send,         // send `message`, and wait for the answer
      established,  // the handshake is over
      broken,       // this connection is of no use, but another may be
      refused,      // another connection would fare no better
      lost,         // the node has said, under its MAC, that it no longer has the session
    };

    Kind kind;
    Message message{};
    Text fault{};                // for the last three kinds: a clause about the node
    bool doubts_secret = false;  // another secret of the same tenant might fare better
  };

  // `secret` must outlive the session, and may change between handshakes. The node keeps a disconnected
  // session for `timeout_ns`.
  TenantSession(const TenantName& tenant, const Block& secret, Fabric fabric, u64 timeout_ns);

  // Starts the handshake again, with a random nonce. If the node has welcomed us before, this resumes that
  // session, which closes all its data connections.
  Message greet(const Block& nonce);
  Step advance(const Message& message);

  bool is_established() const { return phase_ == Phase::established; }
  // The latest. Its `session` is 0 until the node has welcomed us once.
  const Welcome& welcome() const { return welcome_; }

  // The rest need an established session.
  Message sign(const Message& request) { return conversation_->sign(request); }
  // Null if the reply is the node's next one, or else a clause about the node.
  const char* accept(const Message& reply);
  // What opens a data connection. The node takes tickets only in the order that they were made.
  Ticket next_ticket(u32 channel) { return conversation_->ticket({welcome_.session, channel, ++serial_}); }
  Block answer_to(const Ticket& ticket) const { return conversation_->answer_to(ticket); }

 private:
  enum class Phase : u8 { idle, awaiting_challenge, awaiting_welcome, established };

  Step take_refusal(Reason reason, bool is_genuine) const;
  Step take_welcome(const Welcome& welcome);

  const Block& secret_;
  Hello hello_;
  Phase phase_ = Phase::idle;
  std::optional<Conversation> conversation_;
  Welcome welcome_{};
  u32 serial_ = 0;
};

}  // namespace farseal::wire
