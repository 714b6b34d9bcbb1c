#include <algorithm>

#include "extensions/smt/endpoint.h"
#include "extensions/smt/fields.h"

namespace farseal::smt {

using Admission = Transport::Admission;

constexpr size_t most_retired = 1 << 16;

Admission Endpoint::admit(const RpcId& rpc) {
  const auto found = serving_.find(rpc.session);
  if (found == serving_.end())
    return rpc.id == 0 && settings_.serves ? Admission::yes : Admission::no_session;
  const ServerSession& session = found->second;
  if (rpc.id < first_sealed_id) return rpc.id == 1 && session.handshake ? Admission::yes : Admission::seen;
  if (session.window.has_seen(rpc.id)) return Admission::seen;
  return session.receiving ? Admission::yes : Admission::later;
}

void Endpoint::make_room_for_a_session() {
  if (serving_.size() < settings_.most_sessions) return;
  const auto oldest = std::ranges::min_element(
      serving_, {}, [](const auto& each) { return each.second.receiving ? never : each.second.opened_ns; });
  if (oldest == serving_.end() || oldest->second.receiving)
    posix::fail("it has ", serving_.size(), " sessions, and room for no more");
  serving_.erase(oldest);
}

Bytes Endpoint::open_session(const Message& message) {
  FieldReader fields(message.bytes);
  const auto opening = static_cast<Opening>(fields.number<u8>());
  ServerSession session;
  session.id_bits = fields.number<u8>();
  const std::span<const u8> flight = fields.counted();
  if (opening == Opening::ticket) return ticket();
  if ((opening != Opening::tls && opening != Opening::zero_rtt) || session.id_bits < fewest_id_bits ||
      session.id_bits > most_id_bits)
    posix::fail("its opening is of no known kind");
  make_room_for_a_session();
  session.context = context_of(message.rpc.session, opening, session.id_bits);
  session.opened_ns = session.active_ns = now_ns_;

  Bytes answer;
  if (opening == Opening::tls) {
    answer = session.handshake.emplace(credentials_).step(flight);
  } else {
    TicketIssuer::Acceptance accepted = ticket_issuer_.accept(flight, session.context, calendar_s_);
    session.peer_name = std::move(accepted.client_name);
    session.early.emplace(accepted.secrets.suite, accepted.early_secret, session.id_bits);
    session.install(accepted.secrets, true);
    answer = std::move(accepted.answer);
  }
  if (retired_.contains(message.rpc.session)) posix::fail("its session's number has been used");
  serving_.emplace(message.rpc.session, std::move(session));
  return answer;
}

Bytes Endpoint::finish_handshake(const Message& message) {
  auto entry = serving_.extract(message.rpc.session);  // extracted, so that an exception ends the session
  ServerSession& session = entry.mapped();
  Bytes answer = session.handshake->step(message.bytes);
  if (!session.handshake->is_done()) posix::fail("its flight is cut short");
  session.peer_name = session.handshake->peer_name();
  session.install(session.handshake->secrets(session.context), true);
  session.handshake.reset();
  serving_.insert(std::move(entry));
  return answer;
}

Endpoint::Damage Endpoint::take_request(const Message& message) {
  const RpcId& rpc = message.rpc;
  if (message.content == Content::handshake) {
    if (rpc.id == 0 && message.bytes.size() < opening_bytes) return {{0, 0}};
    FieldWriter answer;
    try {
      const Bytes flight = rpc.id == 0 ? open_session(message) : finish_handshake(message);
      answer.number(static_cast<u8>(Verdict::accepted)).raw(flight);
    } catch (const std::runtime_error& error) {
      answer.number(static_cast<u8>(Verdict::refused)).raw(bytes_in(error.what()));
    }
    transport_.respond(rpc, Content::handshake, std::move(answer.bytes));
    return {};
  }

  ServerSession& session = serving_.at(rpc.session);
  Event event{Event::Kind::request, rpc};
  std::optional<KeyLine>& line = message.content == Content::early ? session.early : session.receiving;
  if (Damage damage = open(line ? line->key_for(rpc.id).get() : nullptr, message, event); !damage.empty())
    return damage;
  session.window.accept(rpc.id);
  session.active_ns = now_ns_;
  for (std::optional<KeyLine>* keys : {&session.early, &session.receiving, &session.sending}) {
    if (*keys) (*keys)->note_highest(rpc.id);
  }
  for (const u64 id : opened_.receipts) {
    if (id != rpc.id) transport_.release({rpc.session, id});
  }
  if (opened_.is_notice) {
    if (opened_.closes) retire(rpc.session);
    return {};
  }
  *transport_.memo_of(rpc) = session.sending->key_for(rpc.id);
  requests_.push_back(std::move(event));
  return {};
}

bool Endpoint::respond(const RpcId& rpc, std::span<const u8> response) {
  if (response.size() > largest_message)
    posix::fail("a message can have at most ", largest_message, " bytes");
  std::shared_ptr<void>* memo = transport_.memo_of(rpc);
  if (memo == nullptr || *memo == nullptr) return false;
  if (!transport_.has_room_to_respond()) {
    transport_.release(rpc);
    return false;
  }
  // The key is removed from the memo, since a second response would reuse the first one's nonces.
  seal(std::static_pointer_cast<RecordKey>(std::exchange(*memo, nullptr)), {}, response,
       {rpc, true, Content::sealed, {}});
  return true;
}

void Endpoint::retire(u64 number) {
  if (!serving_.extract(number).mapped().receiving) return;
  retired_.insert(retired_in_order_.emplace_back(number));
  if (retired_in_order_.size() <= most_retired) return;
  retired_.erase(retired_in_order_.front());
  retired_in_order_.pop_front();
}

void Endpoint::tend_server_sessions() {
  for (auto each = serving_.begin(); each != serving_.end();) {
    auto& [number, session] = *each++;
    if (now_ns_ - session.opened_ns > 4 * settings_.limits.timeout_ns) session.early.reset();
    if (now_ns_ - session.active_ns >
        (session.receiving ? 4 * heartbeat_ns : 2 * settings_.limits.timeout_ns))
      retire(number);
  }
  std::erase_if(requests_, [this](const Event& request) { return !awaits_response(request.rpc); });
}

}  // namespace farseal::smt
