// The tenant's end of the control protocol, for a machine that pages over its own NIC. Nothing here blocks:
// whoever waits for the node calls advance(). All of it needs the network's lock.
#pragma once

#include "base/sparse_array.h"
#include "fabric/wire/conversation.h"
#include "unikernel/net/connection.h"

namespace farseal::kernel {

struct NodeSettings {
  Endpoint address;
  std::array<char, wire::longest_tenant_name + 1> tenant{};
  wire::Block secret{};
  u64 most_bytes = 0;  // 0 for whatever the node allows
};

class NodeSession {
 public:
  struct Place {
    u64 address;
    u64 key;
  };

  NodeSession(Platform& platform, const NodeSettings& settings, u64 timeout_ns);

  void advance();
  // Drops every connection. advance() then resumes the session.
  void fail(const Text& why);
  // Gives the memory back, if that takes no more than a moment.
  void leave();

  bool is_ready() const { return step_ == Step::ready; }
  // Counts the control connections. A data connection is good for one of them.
  u32 generation() const { return generation_; }
  // True once trying again cannot help.
  bool is_hopeless() const { return is_hopeless_; }
  // What follows the node's name in a message about it; empty while all is well.
  const Text& trouble() const { return trouble_; }
  void forget_trouble() { trouble_ = {}; }
  u64 available_bytes() const { return available_bytes_; }

  // Starts a data connection. Null on failure.
  Connection* dial();
  // Sends its ticket, and gives the answer to expect. The node takes tickets only in order, so this gives
  // nothing until the last one has been answered.
  std::optional<wire::Block> present_ticket(Connection& connection, u32 channel);
  void note_answer() { awaits_answer_ = false; }
  // Where a place in the pager's row of slots is, once the node has granted it.
  std::optional<Place> locate(u64 remote);

 private:
  enum class Step : u8 { resting, connecting, greeting, proving, measuring, ready };

  Connection* open_connection(size_t buffer_bytes);
  void send(const wire::Message& message);
  std::optional<wire::Message> receive();
  void handle(const wire::Message& message);
  void handle_refusal(wire::Reason reason, bool is_genuine);
  void handle_grant(const wire::Grant& grant);
  void give_up(const Text& why);

  const NodeSettings& settings_;
  Step step_ = Step::resting;
  Connection* control_ = nullptr;
  wire::Hello hello_;
  wire::Conversation* conversation_;  // in memory for secrets
  u32 generation_ = 0;
  u32 serial_ = 0;
  bool awaits_answer_ = false;
  u64 rest_until_ns_ = 0;
  bool was_ready_ = false;
  bool is_hopeless_ = false;
  Text trouble_;

  SparseArray<Place, 32> extents_;
  u64 available_bytes_ = 0;
  u64 granted_ = 0;
  u64 needed_ = 0;
  bool is_short_ = false;
  std::optional<wire::Ask> asked_;
};

}  // namespace farseal::kernel
