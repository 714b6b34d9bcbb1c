// Encrypted RPCs with any number of peers, as a client, a server or both. It does no I/O and reads no clock,
// and one thread uses it at a time.
#pragma once

#include "extensions/smt/record_nic.h"
#include "extensions/smt/session.h"
#include "extensions/smt/transport.h"

namespace farseal::smt {

struct Settings {
  Transport::Limits limits{};
  bool serves = false;
  Suite suite = Suite::aes_128_gcm;  // chosen by a client; a server accepts either
  u8 id_bits = most_id_bits;         // chosen by a client; each key serves 2^id_bits messages
  u32 pad_to = 1;
  bool offloads = false;
  u64 ticket_life_s = longest_ticket_life_s;
  size_t most_sessions = 4096;
};

struct Event {
  enum class Kind : u8 {
    ready,  // the server has accepted the session
    request,
    response,
    failure,  // of the RPC or, with the id 0, of the session; the bytes say why
    ticket,
  };

  std::span<const u8> bytes() const { return std::span(buffer).subspan(start); }
  std::string text() const { return {bytes().begin(), bytes().end()}; }

  Kind kind;
  RpcId rpc;
  Bytes buffer{};
  size_t start = 0;
};

// What a 0-RTT session needs, computed before connecting.
struct Prepared {
  u64 session;
  Ticket ticket;
  std::string server_name;
  EarlyHello hello;
};

// Calls throw for a caller's mistake. Nothing that arrives from the network makes a call throw.
class Endpoint final : Transport::Owner {
 public:
  Endpoint(Wire& wire, const Credentials& credentials, const Settings& settings);

  void set_time(u64 now_ns, u64 calendar_s);
  void receive(const Address& from, std::span<const u8> packet) { transport_.receive(from, packet); }
  void advance();
  u64 next_work_ns() const;
  bool has_event() const { return !events_.empty() || (!requests_.empty() && transport_.wants_responses()); }
  std::optional<Event> next_event();
  // Generates one key share ahead of need. Returns false if no more are needed.
  bool use_idle_time() { return ticket_issuer_.pregenerate(); }

  // Each connect returns a session's number, which call() accepts at once. The first overload resumes an
  // earlier TLS session with that server if it can.
  u64 connect(const Address& server, const std::string& server_name);
  u64 connect(const Address& server, Prepared prepared);
  Prepared prepare(std::span<const u8> ticket, const std::string& server_name, bool forward_secret) const;
  Prepared prepare(const Ticket& checked, const std::string& server_name, bool forward_secret) const;
  // Starts a session that delivers the server's ticket as an event, and then ends.
  u64 ask_for_ticket(const Address& server, const std::string& server_name);
  // Returns the RPC's id, or nothing if too many RPCs or bytes are outstanding; retry once some have ended.
  std::optional<u64> call(u64 number, std::span<const u8> request);
  // The session's outstanding RPCs end without events.
  void close(u64 session);
  void close_all();
  void forget_resumptions() { resumptions_.clear(); }

  bool awaits_response(const RpcId& rpc) const { return transport_.awaits_response(rpc); }
  // False if the RPC has been answered, its client has gone, or there is no memory for the response.
  bool respond(const RpcId& rpc, std::span<const u8> response);
  const Bytes& ticket() { return ticket_issuer_.ticket(calendar_s_); }

  // Empty until the peer has proved its name, and after the session has ended.
  std::string peer_name(u64 session) const;
  bool has_session(u64 session) const { return calling_.contains(session); }
  bool was_resumed(u64 session) const { return calling_.at(session).was_resumed; }
  const Transport& transport() const { return transport_; }
  const RecordOffload* offload() const { return offload_.get(); }

 private:
  using Message = Transport::Message;
  using Damage = Transport::Damage;

  // endpoint.cc
  void seal(const std::shared_ptr<RecordKey>& key, const Preface& preface, std::span<const u8> body,
            RecordOffload::Job job);
  void send_sealed(RecordOffload::Job job);
  Damage open(RecordKey* key, const Message& message, Event& event);
  void report(Event::Kind kind, const RpcId& rpc, std::string_view text = {});
  static Bytes context_of(u64 session, Opening opening, u8 id_bits);

  // endpoint_client.cc
  ClientSession& begin(u64 number, const Address& server, const std::string& server_name, Opening opening);
  void send_opening(u64 number, const ClientSession& session, std::span<const u8> flight);
  void send_request(u64 number, ClientSession& session, u64 id, std::span<const u8> request);
  void send_notice(u64 number, ClientSession& session, bool closes);
  static Preface take_receipts(ClientSession& session, u64 id);
  void continue_handshake(const RpcId& rpc, ClientSession& session, std::span<const u8> answer);
  void end(u64 number, const char* why);
  void tend_client_sessions();
  Damage take_response(const Message& message) override;
  void note_acceptance(const RpcId& rpc) override;
  static void conclude(ClientSession& session, u64 id);
  void take_failure(const RpcId& rpc, const char* why, bool lacks_session) override;

  // endpoint_server.cc
  Transport::Admission admit(const RpcId& rpc) override;
  Damage take_request(const Message& message) override;
  Bytes open_session(const Message& message);
  Bytes finish_handshake(const Message& message);
  void make_room_for_a_session();
  void retire(u64 number);
  void tend_server_sessions();

  Wire& wire_;
  const Credentials& credentials_;
  Settings settings_;
  Transport transport_;
  TicketIssuer ticket_issuer_;
  std::unique_ptr<RecordOffload> offload_;
  u64 now_ns_ = 0;
  u64 calendar_s_ = 0;
  u64 next_tending_ns_ = 0;
  std::deque<Event> events_;
  std::deque<Event> requests_;
  Preface opened_;

  std::unordered_map<u64, ClientSession> calling_;
  std::vector<std::pair<u64, std::string>> sessions_to_end_;
  std::map<std::string, Resumption> resumptions_;  // by the server's name and address
  u64 awaiting_keys_bytes_ = 0;
  std::unordered_map<u64, ServerSession, RpcId::Hash> serving_;
  // Numbers of ended sessions. No new client may take one, since the application may still refer to it.
  std::set<u64> retired_;
  std::deque<u64> retired_in_order_;
};

// An idle client sends a notice this often, and a server forgets a client that misses four.
inline constexpr u64 heartbeat_ns = 30'000'000'000;

}  // namespace farseal::smt
