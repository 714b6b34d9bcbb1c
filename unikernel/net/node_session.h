// Drives a wire::TenantSession, for a machine that pages over its own NIC. Nothing here blocks:
// whoever waits for the node calls advance(). All of it needs the network's lock.
#pragma once

#include "base/platform.h"
#include "fabric/wire/tenant_session.h"
#include "unikernel/net/connection.h"

namespace farseal::kernel {

struct NodeSettings {
  Endpoint address;
  wire::TenantName tenant{};
  wire::Block secret{};
};

class NodeSession {
 public:
  NodeSession(Platform& platform, const NodeSettings& settings, u64 timeout_ns);

  void advance();
  // Drops every connection. advance() then resumes the session.
  void fail(const Text& why);
  // Gives the memory back, if that takes no more than a moment.
  void leave();

  bool is_ready() const { return step_ == Step::ready; }
  // Counts the control connections. A data connection is valid only during the one that admitted it.
  u32 generation() const { return generation_; }
  // True once trying again cannot help.
  bool is_hopeless() const { return is_hopeless_; }
  // What follows the node's name in a message about it; empty while all is well.
  const Text& trouble() const { return trouble_; }
  void note_trouble(const Text& trouble, bool is_final);
  void forget_trouble() { note_trouble({}, false); }
  u64 available_bytes() const { return available_bytes_; }

  // Starts a connection. Null on failure.
  Connection* dial(size_t buffer_bytes);
  // Sends a data connection's ticket, and returns the answer to expect. The node takes tickets only in order,
  // so this returns nothing until note_answer() has been called for the last one.
  std::optional<wire::Block> present_ticket(Connection& connection, u32 channel);
  void note_answer() { awaits_answer_ = false; }

  // Ask one survey at a time, while the session is ready. Its answer is lost if the connection breaks.
  void ask(const wire::Survey& survey);
  bool awaits_listing() const { return awaits_listing_; }
  std::optional<wire::Listing> take_listing() { return std::exchange(listing_, {}); }

 private:
  enum class Step : u8 { resting, connecting, handshake, opening, measuring, ready };

  void send(const wire::Message& message);
  std::optional<wire::Message> receive();
  void continue_handshake(const wire::Message& message);
  void take_reply(const wire::Message& reply);
  void give_up(const Text& why);

  const NodeSettings& settings_;
  Step step_ = Step::resting;
  Connection* control_ = nullptr;
  wire::TenantSession& protocol_;  // in memory for secrets
  u32 generation_ = 0;
  bool awaits_answer_ = false;
  bool awaits_listing_ = false;
  std::optional<wire::Listing> listing_;
  u64 rest_until_ns_ = 0;
  bool was_ready_ = false;
  bool is_hopeless_ = false;
  Text trouble_;
  u64 available_bytes_ = 0;
};

}  // namespace farseal::kernel
