#include <algorithm>

#include "extensions/smt/transport.h"

namespace farseal::smt {
namespace {

constexpr u64 least_patience_ns = 1'000'000;
constexpr u64 first_patience_ns = 20'000'000;
constexpr u64 probes_per_timeout = 16;  // a silent call is probed at least this many times
constexpr u8 most_doublings = 12;

}  // namespace

void Transport::call(const Address& to, const RpcId& rpc, Content content, Bytes request) {
  call_bytes_ += request.size() + rpc_bookkeeping_bytes;
  next_probe_ns_ = std::min(calls_.empty() ? never : next_probe_ns_, now_ns_ + patience_ns());
  Call& made =
      calls_.emplace(rpc, Call{{to, content, std::move(request)}, now_ns_, now_ns_, now_ns_}).first->second;
  enqueue(rpc, false, made.request);
}

void Transport::abandon(const RpcId& rpc) {
  const auto found = calls_.find(rpc);
  if (found == calls_.end()) return;
  call_bytes_ -= found->second.request.bytes.size() + rpc_bookkeeping_bytes;
  responses_.erase(rpc);
  calls_.erase(found);
}

void Transport::receive_as_client(const Packet& packet) {
  const Header& header = packet.header;
  const auto found = calls_.find(header.rpc);
  if (found == calls_.end()) return;
  Call& call = found->second;
  // `no_session` and `unknown` are not authenticated, so neither ends the call at once nor keeps it alive.
  if (header.type == Type::no_session) {
    call.lacks_session = true;
  } else if (header.type == Type::unknown) {
    // A server discards a partly received request only after many tries of its own, so that counts for more.
    const int cost = std::exchange(call.was_begun, false) ? most_failed_attempts / 4 : 1;
    if (call.request.sent > payload_bytes)
      call.failed_attempts = std::min<u8>(call.failed_attempts + cost, most_failed_attempts);
    call.request.granted = unscheduled_bytes;
    call.request.sent = std::min(call.request.sent, call.request.allowed());
    handle_grant_or_resend({Type::resend, true, header.content, header.rpc, 0, call.request.allowed()},
                           call.request);
  } else {
    call.heard_ns = now_ns_;
    call.lacks_session = false;
    call.was_held_up |= header.type != Type::data;
    if (header.type == Type::busy && header.offset == 1) owner_.note_acceptance(header.rpc);
    if (header.type == Type::busy) return;
    call.quiet_since_ns = now_ns_;
    next_probe_ns_ = std::min(next_probe_ns_, now_ns_ + patience_ns());
    if (header.type != Type::data) {
      call.was_begun = true;
      handle_grant_or_resend(header, call.request);
    } else if (assemble(responses_, call.request.peer, packet, &Transport::hand_over_response,
                        &call.failed_attempts)) {
      note_round_trip(call);
      return abandon(header.rpc);
    }
    call.probes = 0;
  }
}

// The round trip includes the server's processing time, since only a response confirms that a request came.
void Transport::note_round_trip(const Call& call) {
  if (call.was_held_up || call.request.content == Content::handshake) return;
  const u64 sample_ns = std::min(now_ns_ - call.started_ns, 2 * patience_ns());
  if (round_trip_ns_ == 0) round_trip_ns_ = sample_ns;
  variation_ns_ =
      (15 * variation_ns_ + std::max(sample_ns, round_trip_ns_) - std::min(sample_ns, round_trip_ns_)) / 16;
  round_trip_ns_ = (15 * round_trip_ns_ + sample_ns) / 16;
}

u64 Transport::patience_ns() const {
  const u64 usual_ns = round_trip_ns_ == 0 ? first_patience_ns : round_trip_ns_ + 4 * variation_ns_;
  return std::min(std::max(usual_ns, least_patience_ns), limits_.timeout_ns / probes_per_timeout);
}

void Transport::probe_calls() {
  std::vector<std::pair<RpcId, const char*>> failed;
  next_probe_ns_ = never;
  for (auto& [rpc, call] : calls_) {
    const auto due_ns = [&, &own = call] {
      return own.quiet_since_ns +
             std::min(patience_ns() << own.probes, limits_.timeout_ns / probes_per_timeout);
    };
    if (call.failed_attempts == most_failed_attempts) {
      failed.emplace_back(rpc, "its messages keep failing their integrity check, or getting lost");
    } else if (now_ns_ - call.heard_ns >= limits_.timeout_ns) {
      failed.emplace_back(rpc, call.lacks_session
                                   ? "the server does not have the session, perhaps after a restart"
                                   : no_answer);
    } else if (now_ns_ - call.started_ns >= limits_.deadline_ns) {
      failed.emplace_back(rpc, "its deadline has passed");
    } else if (now_ns_ >= due_ns() && !call.request.is_queued) {
      const Inbox::Partial* partial = responses_.find(rpc);
      if (partial != nullptr) responses_.ask_again(rpc, *partial);
      if (partial == nullptr)
        wire_.send(call.request.peer, {Type::resend, false, call.request.content, rpc, 0, unscheduled_bytes},
                   {});
      call.quiet_since_ns = now_ns_;
      call.probes = std::min<u8>(call.probes + 1, most_doublings);
    }
    next_probe_ns_ = std::min(next_probe_ns_, due_ns());
  }
  next_probe_ns_ = std::max(next_probe_ns_, now_ns_ + least_patience_ns / 4);
  responses_.reconsider_grants();
  for (const auto& [rpc, why] : failed) {
    const auto found = calls_.find(rpc);
    if (found == calls_.end()) continue;  // an earlier failure ended this call's session
    const bool lacks_session = found->second.lacks_session;
    abandon(rpc);
    owner_.take_failure(rpc, why, lacks_session);
  }
}

}  // namespace farseal::smt
