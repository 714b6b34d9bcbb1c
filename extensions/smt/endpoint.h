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
  Suite suite = Suite::aes_128_gcm;  // a client's; a server takes either
  u8 id_bits = most_id_bits;         // a client's; each key serves 2^id_bits messages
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

// What a 0-RTT session needs, made ahead of it.
struct Prepared {
  u64 session;
  Ticket ticket;
  std::string server_name;
  EarlyHello hello;
};

// Calls throw a sentence for a caller's mistake. Nothing that the network does makes one throw.
class Endpoint final : Transport::Owner {
 public:
  Endpoint(Wire& wire, const Credentials& credentials, const Settings& settings);

  void set_time(u64 now_ns, u64 calendar_s);
  void receive(const Address& from, std::span<const u8> packet) { transport_.receive(from, packet); }
  void advance();
  u64 next_work_ns() const;
  bool has_event() const { return !events_.empty() || (!requests_.empty() && transport_.wants_responses()); }
  std::optional<Event> next_event();
  // Makes one key ahead of need. False if there was none to make.
  bool use_idle_time() { return office_.pregenerate(); }

  // These give a session, which can be called at once. The first resumes an earlier one with that server if
  // it can.
  u64 connect(const Address& server, const std::string& server_name);
  u64 connect(const Address& server, Prepared prepared);
  Prepared prepare(std::span<const u8> ticket, const std::string& server_name, bool forward_secret) const;
  Prepared prepare(const Ticket& checked, const std::string& server_name, bool forward_secret) const;
  // The ticket comes as an event, and the session ends.
  u64 ask_for_ticket(const Address& server, const std::string& server_name);
  // Gives the RPC's id; or nothing if too much is outstanding, until some of that has ended.
  std::optional<u64> call(u64 number, std::span<const u8> request);
  // Its RPCs end with no event.
  void close(u64 session);
  void close_all();
  void forget_resumptions() { resumptions_.clear(); }

  bool awaits_response(const RpcId& rpc) const { return transport_.awaits_response(rpc); }
  // False if the RPC has been answered, its client has gone, or there is no memory for the response.
  bool respond(const RpcId& rpc, std::span<const u8> response);
  const Bytes& ticket() { return office_.ticket(calendar_s_); }

  // Empty until the peer has proved it, and once the session has ended.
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
  TicketOffice office_;
  std::unique_ptr<RecordOffload> offload_;
  u64 now_ns_ = 0;
  u64 calendar_s_ = 0;
  u64 next_tending_ns_ = 0;
  std::deque<Event> events_;
  std::deque<Event> requests_;
  Preface opened_;

  std::unordered_map<u64, ClientSession> calling_;
  std::vector<std::pair<u64, std::string>> doomed_;
  std::map<std::string, Resumption> resumptions_;  // by the server's name and address
  u64 awaiting_keys_bytes_ = 0;
  std::unordered_map<u64, ServerSession, RpcId::Hash> serving_;
  // So that no other client takes the number of a session that the application may still know.
  std::set<u64> retired_;
  std::deque<u64> retired_in_order_;
};

// A client that has nothing to say says so this often, and a server forgets one that has missed a few.
inline constexpr u64 heartbeat_ns = 30'000'000'000;

}  // namespace farseal::smt
