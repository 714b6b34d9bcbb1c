#include <algorithm>

#include "base/posix/random.h"
#include "extensions/smt/endpoint.h"
#include "extensions/smt/fields.h"

namespace farseal::smt {
namespace {

constexpr size_t most_resumptions = 1024;

constexpr size_t longest_refusal = 300;

std::string resumption_key(const ClientSession& session) {
  return session.server_name +
         std::string(reinterpret_cast<const char*>(&session.peer), sizeof(session.peer));
}

u64 new_session_number() { return posix::random_value<u64>() | 1; }

// A refusal's text is not authenticated and may reach a terminal, so it is shortened and sanitized.
std::string printable(std::span<const u8> bytes) {
  std::string text;
  for (const u8 byte : bytes.first(std::min(bytes.size(), longest_refusal)))
    text += byte >= ' ' && byte <= '~' ? static_cast<char>(byte) : '?';
  return text;
}

}  // namespace

ClientSession& Endpoint::begin(u64 number, const Address& server, const std::string& server_name,
                               Opening opening) {
  ClientSession& session = calling_[number];
  session.peer = server;
  session.server_name = server_name;
  session.id_bits = settings_.id_bits;
  session.context = context_of(number, opening, settings_.id_bits);
  session.active_ns = now_ns_;
  return session;
}

void Endpoint::send_opening(u64 number, const ClientSession& session, std::span<const u8> flight) {
  Bytes opening = FieldWriter().raw(std::span(session.context).subspan(sizeof(number))).counted(flight).bytes;
  opening.resize(std::max(opening.size(), opening_bytes));
  transport_.call(session.peer, {number, 0}, Content::handshake, std::move(opening));
}

u64 Endpoint::connect(const Address& server, const std::string& server_name) {
  const u64 number = new_session_number();
  ClientSession& session = begin(number, server, server_name, Opening::tls);
  const auto earlier = resumptions_.extract(resumption_key(session));
  session.handshake.emplace(credentials_, settings_.suite, earlier ? earlier.mapped().get() : nullptr);
  send_opening(number, session, session.handshake->step({}));
  return number;
}

Prepared Endpoint::prepare(std::span<const u8> ticket, const std::string& server_name,
                           bool forward_secret) const {
  return prepare(Ticket::open(ticket, credentials_, server_name, calendar_s_), server_name, forward_secret);
}

Prepared Endpoint::prepare(const Ticket& checked, const std::string& server_name, bool forward_secret) const {
  const u64 number = new_session_number();
  return {number, checked, server_name,
          EarlyHello(credentials_, checked, settings_.suite, forward_secret,
                     context_of(number, Opening::zero_rtt, settings_.id_bits))};
}

u64 Endpoint::connect(const Address& server, Prepared prepared) {
  prepared.ticket.check_time(calendar_s_);
  ClientSession& session = begin(prepared.session, server, prepared.server_name, Opening::zero_rtt);
  session.hello = std::move(prepared.hello);
  session.early.emplace(settings_.suite, session.hello->early_secret(), session.id_bits);
  send_opening(prepared.session, session, session.hello->message());
  return prepared.session;
}

u64 Endpoint::ask_for_ticket(const Address& server, const std::string& server_name) {
  const u64 number = new_session_number();
  ClientSession& session = begin(number, server, server_name, Opening::ticket);
  session.wants_ticket = true;
  send_opening(number, session, {});
  return number;
}

void Endpoint::continue_handshake(const RpcId& rpc, ClientSession& session, std::span<const u8> answer) {
  FieldReader fields(answer);
  const auto verdict = static_cast<Verdict>(fields.number<u8>());
  const std::span<const u8> flight = fields.rest();
  if (verdict != Verdict::accepted) posix::fail("it refused us: ", printable(flight));
  if (session.wants_ticket) {
    Ticket::open(flight, credentials_, session.server_name, calendar_s_);
    report(Event::Kind::ticket, {rpc.session, 0}, Ticket::to_text(flight));
    sessions_to_end_.emplace_back(rpc.session, "");
    return;
  }

  if (session.hello) {
    session.install(session.hello->finish(flight), false);
    session.hello.reset();
    session.early.reset();
  } else if (rpc.id == 0) {
    Bytes ours = session.handshake->step(flight);
    if (!session.handshake->is_done()) posix::fail("its flight is cut short");
    if (const std::string name = session.handshake->peer_name(); name != session.server_name)
      posix::fail("its certificate is for ", name, ", and not for ", session.server_name);
    session.install(session.handshake->secrets(session.context), false);
    transport_.call(session.peer, {rpc.session, 1}, Content::handshake, std::move(ours));
    for (const auto& [id, request] : std::exchange(session.awaiting_keys, {})) {
      awaiting_keys_bytes_ -= request.size();
      send_request(rpc.session, session, id, request);
    }
    return;
  } else {
    session.handshake->step(flight);
    session.was_resumed = session.handshake->was_resumed();
    if (resumptions_.size() == most_resumptions) resumptions_.erase(resumptions_.begin());
    resumptions_[resumption_key(session)] = session.handshake->take_resumption();
    session.handshake.reset();
  }
  session.peer_name = session.server_name;
  report(Event::Kind::ready, {rpc.session, 0});
}

std::optional<u64> Endpoint::call(u64 number, std::span<const u8> request) {
  const auto found = calling_.find(number);
  if (found == calling_.end() || found->second.wants_ticket)
    posix::fail("the session has ended, or never was");
  if (request.size() > largest_message) posix::fail("a message can have at most ", largest_message, " bytes");
  ClientSession& session = found->second;
  const u64 unsent_bytes = awaiting_keys_bytes_ + (offload_ ? offload_->held_bytes() : 0);
  if (!session.has_free_id() || !transport_.has_room_to_call() ||
      unsent_bytes >= settings_.limits.budget_bytes)
    return std::nullopt;
  const u64 id = session.take_id();
  if (session.sending || session.early) {
    send_request(number, session, id, request);
  } else {
    session.awaiting_keys.emplace_back(id, Bytes(request.begin(), request.end()));
    awaiting_keys_bytes_ += request.size();
  }
  return id;
}

Preface Endpoint::take_receipts(ClientSession& session, u64 id) {
  Preface preface;
  for (; !session.receipts.empty() && preface.receipts.size() < most_receipts; session.receipts.pop_back()) {
    if (id - session.receipts.back() <= ~u32{0}) preface.receipts.push_back(session.receipts.back());
  }
  return preface;
}

void Endpoint::send_request(u64 number, ClientSession& session, u64 id, std::span<const u8> request) {
  KeyLine& keys = session.sending ? *session.sending : *session.early;
  keys.note_highest(id);
  session.active_ns = now_ns_;
  seal(keys.key_for(id), take_receipts(session, id), request,
       {{number, id}, false, session.sending ? Content::sealed : Content::early, {}});
}

void Endpoint::send_notice(u64 number, ClientSession& session, bool closes) {
  const u64 id = session.take_id();
  session.finish(id);
  Preface preface = take_receipts(session, id);
  preface.is_notice = true;
  preface.closes = closes;
  session.sending->note_highest(id);
  session.receiving->note_highest(session.lowest_id - 1);
  session.active_ns = now_ns_;
  seal(session.sending->key_for(id), preface, {}, {{number, id}, false, Content::notice, {}});
}

void Endpoint::tend_client_sessions() {
  for (auto& [number, session] : calling_) {
    if (!session.sending) continue;
    while (session.has_free_id() &&
           (!session.receipts.empty() || now_ns_ - session.active_ns >= heartbeat_ns))
      send_notice(number, session, false);
  }
}

Endpoint::Damage Endpoint::take_response(const Message& message) {
  const RpcId& rpc = message.rpc;
  ClientSession& session = calling_.at(rpc.session);
  if (message.content == Content::handshake) {
    try {
      continue_handshake(rpc, session, message.bytes);
    } catch (const std::runtime_error& error) {
      sessions_to_end_.emplace_back(rpc.session, error.what());
    }
    return {};
  }
  Event event{Event::Kind::response, rpc};
  const auto lingering = session.lingering.find(rpc.id);
  const auto key = lingering != session.lingering.end() ? lingering->second
                   : session.receiving                  ? session.receiving->key_for(rpc.id)
                                                        : nullptr;
  if (Damage damage = open(key.get(), message, event); !damage.empty()) return damage;
  conclude(session, rpc.id);
  events_.push_back(std::move(event));
  return {};
}

// The server's acceptance is not authenticated, but a forged one can only make that RPC fail.
void Endpoint::note_acceptance(const RpcId& rpc) {
  ClientSession& session = calling_.at(rpc.session);
  if (!session.receiving || !session.finish(rpc.id)) return;
  session.lingering[rpc.id] = session.receiving->key_for(rpc.id);
  session.receiving->note_highest(rpc.id);
}

void Endpoint::conclude(ClientSession& session, u64 id) {
  if (!session.finish(id)) session.lingering.erase(id);
  session.receipts.push_back(id);
  if (session.receiving) session.receiving->note_highest(id);
}

void Endpoint::take_failure(const RpcId& rpc, const char* why, bool lacks_session) {
  if (rpc.id < first_sealed_id || lacks_session) return end(rpc.session, why);
  conclude(calling_.at(rpc.session), rpc.id);
  report(Event::Kind::failure, rpc, why);
}

// Ends a client's session. If `why` is empty, no failure events are reported.
void Endpoint::end(u64 number, const char* why) {
  const auto found = calling_.find(number);
  if (found == calling_.end()) return;
  ClientSession& session = found->second;
  for (u64 id = 0; id < first_sealed_id; ++id) transport_.abandon({number, id});
  for (const auto& [id, request] : session.awaiting_keys) awaiting_keys_bytes_ -= request.size();
  while (!session.is_open.empty() || !session.lingering.empty()) {
    const RpcId rpc{number, session.lingering.empty() ? session.lowest_id : session.lingering.begin()->first};
    conclude(session, rpc.id);
    transport_.abandon(rpc);
    if (*why != 0) report(Event::Kind::failure, rpc, why);
  }
  if (session.sending) send_notice(number, session, true);
  if (*why != 0) report(Event::Kind::failure, {number, 0}, why);
  calling_.erase(found);
}

void Endpoint::close(u64 session) {
  end(session, "");
  std::erase_if(events_, [&](const Event& event) { return event.rpc.session == session; });
}

void Endpoint::close_all() {
  while (!calling_.empty()) close(calling_.begin()->first);
}

}  // namespace farseal::smt
