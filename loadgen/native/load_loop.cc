#include "loadgen/native/load_loop.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace farseal::loadgen {
namespace {

using apps::Header;

// In each direction. Page transfers wait while the loop works.
constexpr size_t packets_per_poll = 4;

}  // namespace

bool LoadLoop::accepts(const Plan& plan) {
  const size_t most_bytes = plan.echo ? fabric::max_packet_bytes : apps::max_request_bytes;
  return plan.capacity > 0 && plan.window > 0 && plan.request_bytes >= sizeof(Header) &&
         plan.request_bytes <= most_bytes && plan.send_until_ns <= plan.wait_until_ns &&
         plan.lane < plan.lanes;
}

LoadLoop::LoadLoop(const Plan& plan) : plan_(plan), started_(plan.start_ns != 0), start_ns_(plan.start_ns) {
  settled_ = first_awaited_ = sent_ = own_from(0);
}

void LoadLoop::supply(u64 total, bool complete) {
  supplied_.store(total, std::memory_order_release);
  complete_.store(complete, std::memory_order_release);
}

void LoadLoop::poll(fabric::PacketPort& port) { advance(port, packets_per_poll); }

bool LoadLoop::advance(fabric::PacketPort& server, size_t burst) {
  if (finished_.load(std::memory_order_relaxed)) return false;
  fabric::PacketPort& below = splitter_.over(server);
  fabric::PacketPort& port = plan_.translator != nullptr ? plan_.translator->over(below) : below;
  const u64 now_ns = port.now_ns();
  if (!std::exchange(started_, true)) start_ns_ = now_ns;
  if (now_ns < start_ns_) return false;
  const u64 elapsed_ns = now_ns - start_ns_;
  const bool complete = complete_.load(std::memory_order_acquire);
  const u64 supplied = supplied_.load(std::memory_order_acquire);

  const size_t moved = receive_replies(port, burst) + (splitter_.send_rest() ? 1 : 0);
  settle(complete, elapsed_ns);
  if ((sent_ < supplied || !complete) && elapsed_ns < plan_.send_until_ns) {
    return moved + send_due(port, burst, supplied, elapsed_ns) > 0;
  }
  // A server that has yet to answer anything may only be slow, so it gets all of the time allowed.
  const bool nothing_to_come = awaited_ == 0 && (past_newest_answered_ > 0 || !sent_any_);
  if (nothing_to_come || elapsed_ns >= plan_.wait_until_ns) finished_.store(true, std::memory_order_release);
  return moved > 0;
}

u64 LoadLoop::next_send_ns() const {
  if (splitter_.has_rest()) return start_ns_;
  const bool can_send = sent_ < supplied_.load(std::memory_order_acquire) && awaited_ < plan_.window;
  return start_ns_ + (can_send ? slot(sent_).due_ns : plan_.wait_until_ns);
}

void LoadLoop::stamp_sent(u64 first_id, u64 last_id, u64 wire_ns) {
  for (u64 id = first_id; id <= last_id; ++id) {
    Slot* request = unsettled_slot(id);
    if (request != nullptr && request->wire_sent_ns == 0) request->wire_sent_ns = wire_ns;
  }
  past_newest_stamped_ = std::max(past_newest_stamped_, last_id - plan_.first_id + 1);
}

void LoadLoop::stamp_received(u64 id, u64 wire_ns) {
  Slot* request = unsettled_slot(id);
  if (request != nullptr && request->outcome == Outcome::lost) request->wire_received_ns = wire_ns;
}

u64 LoadLoop::own_from(u64 index) const {
  while (!is_own(index)) ++index;
  return index;
}

Slot* LoadLoop::unsettled_slot(u64 id) const {
  const u64 index = id - plan_.first_id;
  const bool is_unsettled = index >= settled_.load(std::memory_order_relaxed) && index < sent_;
  return is_unsettled && is_own(index) ? &slot(index) : nullptr;
}

std::span<u8> LoadLoop::numbered_request(u64 index, std::span<u8> buffer) const {
  const u64 id = plan_.first_id + index;
  std::memcpy(buffer.data(), plan_.requests + index % plan_.capacity * plan_.request_bytes,
              plan_.request_bytes);
  std::memcpy(buffer.data() + offsetof(Header, id), &id, sizeof(id));
  return buffer.first(plan_.request_bytes);
}

size_t LoadLoop::receive_replies(fabric::PacketPort& port, size_t burst) {
  size_t packets = 0;
  for (; packets < burst; ++packets) {
    const auto received = port.receive(reply_);
    if (!received) break;
    last_heard_ns_ = std::max(received->timestamp_ns, start_ns_) - start_ns_;
    record_reply({reply_.data(), received->bytes}, last_heard_ns_);
  }
  return packets;
}

size_t LoadLoop::send_due(fabric::PacketPort& port, size_t burst, u64 supplied, u64 elapsed_ns) {
  size_t packets = 0;
  for (; packets < burst && sent_ < supplied && awaited_ < plan_.window; ++packets) {
    Slot& next = slot(sent_);
    if (next.due_ns > elapsed_ns) {
      held_ = false;
      break;
    }
    const auto timestamp_ns = port.send(numbered_request(sent_, request_));
    if (!timestamp_ns) {  // the queue is full: this request goes late, and the schedule stands
      held_ = true;
      break;
    }
    next.sent_ns = *timestamp_ns - start_ns_;
    next.outcome = Outcome::lost;
    next.held = held_;
    sent_ = own_from(sent_ + 1);
    sent_any_ = true;
    ++awaited_;
  }
  return packets;
}

void LoadLoop::record_reply(std::span<const u8> reply, u64 elapsed_ns) {
  const u64 id = id_of(reply);
  const u64 index = id - plan_.first_id;
  Slot* request = unsettled_slot(id);
  if (request != nullptr && request->outcome == Outcome::lost) {
    request->received_ns = std::max(elapsed_ns, request->sent_ns);
    request->outcome = is_right(index, reply) ? Outcome::right : Outcome::wrong;
    past_newest_answered_ = std::max(past_newest_answered_, index + 1);
    if (index >= first_awaited_) --awaited_;
  } else if (id != 0 && id < plan_.first_id + past_newest_given_up_) {
    ++strays_.late;
  } else if (index < sent_) {
    ++strays_.duplicate;
  } else {
    ++strays_.unknown;
  }
}

bool LoadLoop::is_right(u64 index, std::span<const u8> reply) {
  if (plan_.echo) return std::ranges::equal(reply, numbered_request(index, request_));
  Header asked;
  Header answered;
  std::memcpy(&asked, plan_.requests + index % plan_.capacity * plan_.request_bytes, sizeof(asked));
  std::memcpy(&answered, reply.data(), sizeof(answered));
  const std::span<const u8> body = reply.subspan(sizeof(Header));
  return answered.magic == apps::reply_magic && answered.version == apps::protocol_version &&
         answered.operation == asked.operation && answered.status == apps::Status::ok &&
         body.size() == slot(index).body_bytes &&
         apps::Digest::of(body.data(), body.size()) == slot(index).body_digest;
}

// Age alone does not tell: behind a slow server's queue a request is old, and still coming.
bool LoadLoop::seems_dropped(u64 index, u64 elapsed_ns) const {
  const auto long_ago = [&](u64 time_ns) {
    return elapsed_ns > time_ns && elapsed_ns - time_ns > plan_.patience_ns;
  };
  return long_ago(slot(index).sent_ns) && (index < past_newest_answered_ || long_ago(last_heard_ns_));
}

void LoadLoop::settle(bool complete, u64 elapsed_ns) {
  const auto in_the_way = [&](u64 index) { return !complete && sent_ - index > plan_.capacity / 2; };
  for (; first_awaited_ < sent_; first_awaited_ = own_from(first_awaited_ + 1)) {
    if (slot(first_awaited_).outcome != Outcome::lost) continue;
    if (!in_the_way(first_awaited_) && !seems_dropped(first_awaited_, elapsed_ns)) break;
    --awaited_;
  }

  u64 settled = settled_.load(std::memory_order_relaxed);
  for (; settled < first_awaited_; settled = own_from(settled + 1)) {
    // A send stamp may come after the reply. Without the wait, the quickest round trips would go unstamped.
    const bool is_lost = slot(settled).outcome == Outcome::lost;
    if ((is_lost || settled >= past_newest_stamped_) && !in_the_way(settled)) break;
    if (is_lost) past_newest_given_up_ = settled + 1;
  }
  settled_.store(settled, std::memory_order_release);
}

}  // namespace farseal::loadgen
