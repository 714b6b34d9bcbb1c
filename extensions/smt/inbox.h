// Messages of several packets, on their way in: reassembly, grants, and a bound on their memory.
#pragma once

#include <unordered_map>

#include "extensions/smt/wire.h"

namespace farseal::smt {

struct Range {
  u32 offset;
  u32 bytes;
};

// A transport has three inboxes: for requests, for responses, and for unauthenticated clients' handshakes.
class Inbox {
 public:
  struct Partial {
    Address peer;
    Content content;
    u32 length;
    u32 granted;
    u64 heard_ns;
    Bytes bytes;
    std::vector<bool> has_packet;
    u32 packets = 0;
    u32 contradictions = 0;
    u32 damaged = 0;

    bool is_whole() const { return packets == has_packet.size(); }
    u32 bytes_left() const { return static_cast<u32>(has_packet.size() - packets) * payload_bytes; }
  };

  Inbox(Wire& wire, bool at_server, u64 budget_bytes)
      : wire_(wire), at_server_(at_server), budget_bytes_(budget_bytes) {}

  bool has_room() const;
  Partial* find(const RpcId& rpc);
  // Returns the packet's message, or null if the packet was dropped or was a duplicate.
  Partial* add(const Address& from, const Packet& packet, u64 now_ns);
  // Marks the packets that hold `range` as missing, so that they are asked for again.
  static void forget(Partial& partial, Range range);
  void erase(const RpcId& rpc);
  void erase_silent_since(u64 then_ns);

  // Asks for the packets that are granted but missing, or sends `busy` if there are none.
  void ask_again(const RpcId& rpc, const Partial& partial);
  // A message that has granted packets missing, and has been silent since `stalled_since_ns`, is skipped.
  void send_grants(u64 stalled_since_ns);
  void reconsider_grants() { grants_due_ = scheduled_ != 0; }

  u64 held_bytes() const { return unscheduled_held_ + scheduled_held_; }

 private:
  bool reserve_whole(Partial& partial);
  void grant(const RpcId& rpc, Partial& partial);
  void release(const Partial& partial);

  Wire& wire_;
  bool at_server_;
  // Half is for messages' unscheduled first bytes, and half for the rest of the messages that have a grant,
  // so that some message can always finish.
  u64 budget_bytes_;
  u64 unscheduled_held_ = 0;
  u64 scheduled_held_ = 0;
  std::unordered_map<RpcId, Partial, RpcId::Hash> partials_;
  size_t scheduled_ = 0;
  bool grants_due_ = false;
  u64 rounds_ = 0;
};

}  // namespace farseal::smt
