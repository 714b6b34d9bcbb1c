// A Homa-style transport for RPCs whose bytes it does not understand. It does no I/O and reads no clock.
//
// Messages are reliable within themselves and unordered among each other. The client's timer drives all
// recovery, so a server only answers.
#pragma once

#include <array>
#include <memory>

#include "extensions/smt/inbox.h"

namespace farseal::smt {

class Transport {
 public:
  struct Limits {
    u64 timeout_ns = 5'000'000'000;  // an RPC fails after its peer is silent for this long
    u64 deadline_ns = ~u64{0};       // for a whole RPC
    u64 budget_bytes =
        32 * mib;  // for each of: requests coming in, responses coming in, calls, and requests being served
  };

  struct Message {
    RpcId rpc;
    Content content;
    std::span<const u8> bytes;
    const Address& from;
  };

  enum class Admission : u8 { yes, later, seen, no_session };
  // The parts of a message that failed their check, and should come again.
  using Damage = std::vector<Range>;

  // An owner's functions may call back into the transport, but must not end the RPC that they were called
  // for.
  class Owner {
   public:
    virtual Admission admit(const RpcId& rpc) = 0;
    virtual Damage take_request(const Message& message) = 0;
    virtual Damage take_response(const Message& message) = 0;
    virtual void note_acceptance(const RpcId& rpc) = 0;
    virtual void take_failure(const RpcId& rpc, const char* why, bool lacks_session) = 0;

   protected:
    ~Owner() = default;
  };

  Transport(Wire& wire, Owner& owner, const Limits& limits);

  // Sets the time for the calls that follow. A long pause in this process does not count as a peer's silence.
  void set_time(u64 now_ns);
  void receive(const Address& from, std::span<const u8> bytes);
  // Runs the timers, and sends what may be sent, shortest first.
  void advance();
  // When advance() next has work, unless a packet comes.
  u64 next_work_ns() const;

  bool has_room_to_call() const { return call_bytes_ < limits_.budget_bytes; }
  void call(const Address& to, const RpcId& rpc, Content content, Bytes request);
  void abandon(const RpcId& rpc);

  // Returns false once the RPC has been answered, or its client has gone.
  bool awaits_response(const RpcId& rpc) const;
  // A slot in which the owner may keep data while the RPC is being served. Null if it is not being served.
  std::shared_ptr<void>* memo_of(const RpcId& rpc);
  // The owner should hold requests back while wants_responses() is false, and drop a response while
  // has_room_to_respond() is false. Both depend on the bytes of responses that clients have not confirmed.
  bool wants_responses() const { return response_bytes_ < limits_.budget_bytes; }
  bool has_room_to_respond() const { return response_bytes_ < 4 * limits_.budget_bytes; }
  void respond(const RpcId& rpc, Content content, Bytes response);
  // Forgets a served RPC and its response.
  void release(const RpcId& rpc);

  u64 held_bytes() const;
  u64 resent_packets() const { return resent_packets_; }

 private:
  struct Outgoing {
    Address peer{};
    Content content{};
    Bytes bytes{};
    u32 sent = 0;
    u32 granted = unscheduled_bytes;
    bool is_queued = false;

    u32 allowed() const { return std::min(granted, static_cast<u32>(bytes.size())); }
  };

  struct Call {
    Outgoing request;
    u64 started_ns;
    u64 heard_ns;
    u64 quiet_since_ns;  // the last progress, or the last probe
    u8 probes = 0;       // since the last progress
    u8 failed_attempts = 0;
    bool was_held_up = false;
    bool was_begun = false;  // the server has had a part of the request
    bool lacks_session = false;
  };

  struct Served {
    Outgoing response;  // empty until there is one
    u64 heard_ns;
    u64 charge;
    std::shared_ptr<void> memo{};
    u8 resends = 0;
  };

  struct Turn {
    RpcId rpc;
    bool from_server;
    Outgoing* message = nullptr;
  };

  // transport.cc
  void enqueue(const RpcId& rpc, bool from_server, Outgoing& message);
  void transmit(const RpcId& rpc, bool from_server, const Outgoing& message, u32 from, u32 to);
  void handle_grant_or_resend(const Header& header, Outgoing& message);
  void send_queued();
  // Adds a data packet to its message. Returns true if that completed the message and the owner accepted it.
  bool assemble(Inbox& inbox, const Address& from, const Packet& packet,
                Damage (Transport::*hand_over)(const Message&), u8* failed_attempts = nullptr);

  // transport_client.cc
  void receive_as_client(const Packet& packet);
  Damage hand_over_response(const Message& message) { return owner_.take_response(message); }
  void note_round_trip(const Call& call);
  u64 patience_ns() const;
  void probe_calls();

  // transport_server.cc
  void receive_as_server(const Address& from, const Packet& packet);
  void receive_request(const Address& from, const Packet& packet);
  Damage hand_over_request(const Message& message);
  Admission admission_of(const RpcId& rpc);
  u64& served_bytes(const RpcId& rpc) { return served_bytes_[rpc.id < first_sealed_id ? 0 : 1]; }
  Inbox& inbox_for(const RpcId& rpc) { return rpc.id < first_sealed_id ? handshakes_ : requests_; }
  void refund(const RpcId& rpc, const Served& served);
  void forget_silent_clients();

  Wire& wire_;
  Owner& owner_;
  Limits limits_;
  u64 now_ns_ = 0;
  u64 paused_ns_ = 0;  // how far `now_ns_` is behind the caller's clock
  std::vector<Turn> queue_;
  u64 resent_packets_ = 0;

  std::unordered_map<RpcId, Call, RpcId::Hash> calls_;
  Inbox responses_;
  u64 call_bytes_ = 0;
  u64 next_probe_ns_ = 0;
  u64 round_trip_ns_ = 0;
  u64 variation_ns_ = 0;

  std::unordered_map<RpcId, Served, RpcId::Hash> served_;
  Inbox requests_;
  Inbox handshakes_;
  u64 response_bytes_ = 0;
  // Handshakes and sealed RPCs are counted apart, so that unauthenticated clients cannot crowd out sessions.
  std::array<u64, 2> served_bytes_{};
  u64 next_sweep_ns_ = 0;
};

inline constexpr u64 rpc_bookkeeping_bytes = 256;
inline constexpr u8 most_failed_attempts = 32;
inline constexpr const char* no_answer = "no answer";
inline constexpr u64 never = ~u64{0};

}  // namespace farseal::smt
