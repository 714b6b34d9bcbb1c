#include "extensions/smt/bridge.h"

#include <algorithm>

#include "base/posix/log.h"

namespace farseal::smt {
namespace {

// Polling an idle socket costs a system call, so it is done only this often, not before every page transfer.
constexpr u64 look_interval_ns = 2'000;
constexpr size_t batch_size = 16;
constexpr u64 awake_ns = 2'000'000;
constexpr u64 longest_rest_ns = 50'000'000;
constexpr u64 reply_within_ns = 10'000'000'000;
constexpr size_t most_pending = 1 << 20;

}  // namespace

void Bridge::poll(fabric::PacketPort& port) try {
  const u64 now_ns = port.now_ns();
  bool is_busy = forward_replies(port, now_ns);
  if (!is_busy && now_ns < next_look_ns_) return;
  is_busy |= station_.receive();
  is_busy |= forward_requests(port, now_ns);
  station_.flush();
  if (is_busy || station_.endpoint.next_work_ns() <= station_.now_ns()) last_busy_ns_ = now_ns;
  next_look_ns_ = is_busy ? 0 : port.now_ns() + look_interval_ns;
} catch (const std::exception& error) {
  posix::log(error.what());  // the RNIC must go on paging
}

// A reply does not wake the RNIC, so the bridge wakes itself to look, after a small fraction of the idle
// time.
std::optional<Bridge::Rest> Bridge::rest(u64 now_ns) {
  const u64 idle_ns = now_ns - last_busy_ns_;
  if (idle_ns < (pending_.empty() ? awake_ns : longest_rest_ns) || station_.endpoint.use_idle_time())
    return std::nullopt;
  return Rest{station_.socket.descriptor(), std::clamp(idle_ns / 16, awake_ns, longest_rest_ns)};
}

void Bridge::give_up(const RpcId& rpc) {
  station_.endpoint.respond(rpc, {});
  ++counters_.unanswered;
}

bool Bridge::forward_requests(fabric::PacketPort& port, u64 now_ns) {
  size_t count = 0;
  for (; count < batch_size && (held_ || (held_ = station_.endpoint.next_event()));
       ++count, ++counters_.requests) {
    if (held_->bytes().size() > fabric::max_packet_bytes || !station_.endpoint.awaits_response(held_->rpc)) {
      give_up(held_->rpc);
    } else if (port.send(held_->bytes(), first_tag_ + pending_.size())) {
      pending_.push_back({held_->rpc, now_ns});
    } else {
      break;
    }
    held_.reset();
  }
  return count > 0;
}

bool Bridge::forward_replies(fabric::PacketPort& port, u64 now_ns) {
  size_t count = 0;
  for (std::array<u8, fabric::max_packet_bytes> reply; count < batch_size; ++count) {
    const auto received = port.receive(reply);
    if (!received) break;
    if (received->tag - first_tag_ >= pending_.size()) continue;
    const RpcId rpc = std::exchange(pending_[received->tag - first_tag_].rpc, {});
    counters_.responses += station_.endpoint.respond(rpc, std::span(reply).first(received->bytes)) ? 1 : 0;
  }
  for (; !pending_.empty(); pending_.pop_front(), ++first_tag_) {
    const Pending& oldest = pending_.front();
    if (oldest.rpc == RpcId{}) continue;
    if (now_ns - oldest.since_ns < reply_within_ns && pending_.size() < most_pending) break;
    give_up(oldest.rpc);
  }
  return count > 0;
}

}  // namespace farseal::smt
