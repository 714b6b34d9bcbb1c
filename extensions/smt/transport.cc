// What both of a transport's roles share: sending, and putting messages together.
#include "extensions/smt/transport.h"

#include <algorithm>

namespace farseal::smt {
namespace {

// Sending pauses after this many bytes, since a shorter message may have come, or a grant may be due.
constexpr u32 burst_bytes = 4 * unscheduled_bytes;

}  // namespace

Transport::Transport(Wire& wire, Owner& owner, const Limits& limits)
    : wire_(wire),
      owner_(owner),
      limits_(limits),
      responses_(wire, false, limits.budget_bytes),
      requests_(wire, true, limits.budget_bytes),
      handshakes_(wire, true, limits.budget_bytes) {}

void Transport::set_time(u64 now_ns) {
  const u64 passed_ns = now_ns - paused_ns_ - now_ns_;
  paused_ns_ += passed_ns - std::min(passed_ns, limits_.timeout_ns / 4);
  now_ns_ = now_ns - paused_ns_;
}

void Transport::receive(const Address& from, std::span<const u8> bytes) {
  if (const std::optional<Packet> packet = parse_packet(bytes))
    packet->header.from_server ? receive_as_client(*packet) : receive_as_server(from, *packet);
}

void Transport::advance() {
  if (!calls_.empty() && now_ns_ >= next_probe_ns_) probe_calls();
  if (now_ns_ >= next_sweep_ns_) forget_silent_clients();
  const u64 stalled_since_ns = now_ns_ - std::min(now_ns_, 2 * patience_ns());
  requests_.send_grants(stalled_since_ns);
  responses_.send_grants(stalled_since_ns);
  if (!queue_.empty()) send_queued();
}

u64 Transport::next_work_ns() const {
  if (!queue_.empty()) return now_ns_ + paused_ns_;
  const bool has_clients = !served_.empty() || requests_.held_bytes() + handshakes_.held_bytes() != 0;
  if (calls_.empty() && !has_clients) return never;
  return paused_ns_ + std::min(calls_.empty() ? never : next_probe_ns_, has_clients ? next_sweep_ns_ : never);
}

u64 Transport::held_bytes() const {
  return call_bytes_ + served_bytes_[0] + served_bytes_[1] + requests_.held_bytes() +
         handshakes_.held_bytes() + responses_.held_bytes();
}

void Transport::enqueue(const RpcId& rpc, bool from_server, Outgoing& message) {
  if (message.sent < message.allowed() && !std::exchange(message.is_queued, true))
    queue_.push_back({rpc, from_server});
}

void Transport::transmit(const RpcId& rpc, bool from_server, const Outgoing& message, u32 from, u32 to) {
  const auto length = static_cast<u32>(message.bytes.size());
  for (u32 offset = from; offset < to; offset += payload_bytes) {
    wire_.send(message.peer, {Type::data, from_server, message.content, rpc, offset, length},
               std::span(message.bytes).subspan(offset, std::min(payload_bytes, length - offset)));
  }
}

// Handles a grant or a resend request. A resend request also grants the range that it asks for.
void Transport::handle_grant_or_resend(const Header& header, Outgoing& message) {
  const bool from_server = !header.from_server;
  message.granted = std::max<u32>(message.granted, round_up(header.offset + header.length, payload_bytes));
  enqueue(header.rpc, from_server, message);
  if (header.type != Type::resend) return;
  // A receiver that asks beyond the end has the wrong message length; resending the first packet corrects it.
  const u32 from = header.offset < message.bytes.size() ? round_down(header.offset, payload_bytes) : 0;
  const u32 to = std::min(message.sent, from + std::min(header.length, unscheduled_bytes));
  if (from < to) resent_packets_ += (to - from - 1) / payload_bytes + 1;
  transmit(header.rpc, from_server, message, from, to);
}

void Transport::send_queued() {
  for (Turn& turn : queue_) {
    if (turn.from_server) {
      const auto found = served_.find(turn.rpc);
      turn.message = found != served_.end() ? &found->second.response : nullptr;
    } else {
      const auto found = calls_.find(turn.rpc);
      turn.message = found != calls_.end() ? &found->second.request : nullptr;
    }
  }
  std::erase_if(queue_, [](const Turn& turn) { return turn.message == nullptr; });
  // A handshake goes ahead of the messages that need its keys.
  const auto packets_left = [](const Turn& turn) {
    return turn.rpc.id < first_sealed_id ? 0
                                         : (turn.message->bytes.size() - turn.message->sent) / payload_bytes;
  };
  if (!std::ranges::is_sorted(queue_, {}, packets_left)) std::ranges::stable_sort(queue_, {}, packets_left);

  auto turn = queue_.begin();
  for (u32 burst = 0; turn != queue_.end() && burst < burst_bytes; ++turn) {
    Outgoing& message = *turn->message;
    burst += message.allowed() - message.sent;
    transmit(turn->rpc, turn->from_server, message, message.sent, message.allowed());
    message.sent = message.allowed();
    message.is_queued = false;
  }
  queue_.erase(queue_.begin(), turn);
}

bool Transport::assemble(Inbox& inbox, const Address& from, const Packet& packet,
                         Damage (Transport::*hand_over)(const Message&), u8* failed_attempts) {
  const Header& header = packet.header;
  const auto set_back = [&] {
    if (failed_attempts != nullptr && *failed_attempts < most_failed_attempts) ++*failed_attempts;
    return false;
  };
  if (header.length <= payload_bytes) {
    if (!(this->*hand_over)({header.rpc, header.content, packet.payload, from}).empty()) return set_back();
    inbox.erase(header.rpc);
    return true;
  }
  Inbox::Partial* partial = inbox.add(from, packet, now_ns_);
  if (partial == nullptr || !partial->is_whole()) return false;
  const Damage damage = (this->*hand_over)({header.rpc, header.content, partial->bytes, from});
  if (damage.empty() || ++partial->damaged == most_failed_attempts) {
    inbox.erase(header.rpc);
    return damage.empty() || set_back();
  }
  for (const Range& range : damage) Inbox::forget(*partial, range);
  return false;
}

}  // namespace farseal::smt
