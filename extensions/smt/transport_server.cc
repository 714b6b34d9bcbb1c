#include "extensions/smt/transport.h"

namespace farseal::smt {
namespace {

// A first handshake message's source address is unproven, so it must not be able to draw much traffic.
constexpr u8 most_resends_to_a_stranger = 8;

}  // namespace

Transport::Admission Transport::admission_of(const RpcId& rpc) {
  const Admission admission = owner_.admit(rpc);
  return admission == Admission::yes && served_bytes(rpc) >= limits_.budget_bytes ? Admission::later
                                                                                  : admission;
}

void Transport::receive_as_server(const Address& from, const Packet& packet) {
  const Header& header = packet.header;
  const auto answer = [&](Type type, u32 offset = 0) {
    wire_.send(from, {type, true, header.content, header.rpc, offset}, {});
  };
  if (header.type == Type::data) return receive_request(from, packet);
  if (header.type > Type::busy) return;

  if (const auto found = served_.find(header.rpc); found != served_.end()) {
    Served& served = found->second;
    served.heard_ns = now_ns_;
    if (header.type == Type::busy || served.response.bytes.empty()) return answer(Type::busy, 1);
    if (header.rpc.id == 0 && served.resends == most_resends_to_a_stranger) return;
    ++served.resends;
    return handle_grant_or_resend(header, served.response);
  }
  if (header.type != Type::resend) return;
  const Admission admission = admission_of(header.rpc);
  if (admission == Admission::seen) return;
  if (admission == Admission::no_session) return answer(Type::no_session);
  Inbox& inbox = inbox_for(header.rpc);
  Inbox::Partial* partial = inbox.find(header.rpc);
  if (partial != nullptr) partial->heard_ns = now_ns_;
  if (admission == Admission::later) return answer(Type::busy);
  if (partial == nullptr) return answer(inbox.has_room() ? Type::unknown : Type::busy);
  inbox.ask_again(header.rpc, *partial);
  inbox.reconsider_grants();
}

void Transport::receive_request(const Address& from, const Packet& packet) {
  const Header& header = packet.header;
  if (header.content == Content::notice) {
    // A notice frees memory, so it is admitted even when the budget is used up.
    if (owner_.admit(header.rpc) == Admission::yes)
      owner_.take_request({header.rpc, header.content, packet.payload, from});
    return;
  }
  if (admission_of(header.rpc) != Admission::yes) return;
  if (header.content == Content::handshake && served_.contains(header.rpc))
    return;  // a duplicate; admit() cannot tell, since a refused handshake leaves no session
  assemble(inbox_for(header.rpc), from, packet, &Transport::hand_over_request);
}

Transport::Damage Transport::hand_over_request(const Message& message) {
  // The RPC is recorded before the owner sees it, since the owner may respond at once.
  const u64 charge = message.bytes.size() + rpc_bookkeeping_bytes;
  if (!served_.emplace(message.rpc, Served{{message.from}, now_ns_, charge}).second) return {};
  served_bytes(message.rpc) += charge;
  Damage damage = owner_.take_request(message);
  if (!damage.empty()) release(message.rpc);
  return damage;
}

bool Transport::awaits_response(const RpcId& rpc) const {
  const auto found = served_.find(rpc);
  return found != served_.end() && found->second.response.bytes.empty();
}

std::shared_ptr<void>* Transport::memo_of(const RpcId& rpc) {
  const auto found = served_.find(rpc);
  return found != served_.end() ? &found->second.memo : nullptr;
}

void Transport::respond(const RpcId& rpc, Content content, Bytes response) {
  const auto found = served_.find(rpc);
  if (found == served_.end()) return;
  if (content != Content::handshake) response_bytes_ += response.size();
  Served& served = found->second;
  const u64 charge = response.size() + rpc_bookkeeping_bytes;
  served_bytes(rpc) += charge - std::exchange(served.charge, charge);
  served.response.content = content;
  served.response.bytes = std::move(response);
  enqueue(rpc, true, served.response);
}

void Transport::refund(const RpcId& rpc, const Served& served) {
  served_bytes(rpc) -= served.charge;
  if (rpc.id >= first_sealed_id) response_bytes_ -= served.response.bytes.size();
}

void Transport::release(const RpcId& rpc) {
  const auto found = served_.find(rpc);
  if (found == served_.end()) return;
  refund(rpc, found->second);
  served_.erase(found);
}

void Transport::forget_silent_clients() {
  next_sweep_ns_ = now_ns_ + limits_.timeout_ns / 8;
  const u64 then_ns = now_ns_ - std::min(now_ns_, limits_.timeout_ns);
  requests_.erase_silent_since(then_ns);
  handshakes_.erase_silent_since(then_ns);
  requests_.reconsider_grants();
  std::erase_if(served_, [&](const auto& each) {
    const bool is_silent = each.second.heard_ns < then_ns;
    if (is_silent) refund(each.first, each.second);
    return is_silent;
  });
}

}  // namespace farseal::smt
