#include "loadgen/native/load_loop.h"

#include <algorithm>
#include <cstring>

namespace farseal::loadgen {
namespace {

using apps::Header;

// In each direction. Page transfers wait while the loop works.
constexpr int packets_per_poll = 4;

}  // namespace

bool LoadLoop::accepts(const Plan& plan) {
  return plan.window > 0 && plan.request_bytes >= sizeof(Header) &&
         plan.request_bytes <= fabric::max_packet_bytes && plan.send_until_ns <= plan.wait_until_ns;
}

// Writing the outputs now also keeps their first-touch faults out of the run.
LoadLoop::LoadLoop(const Plan& plan) : plan_(plan) {
  std::fill_n(plan.sent_ns, plan.count, 0);
  std::fill_n(plan.received_ns, plan.count, 0);
  std::fill_n(plan.outcomes, plan.count, Outcome::unsent);
}

void LoadLoop::poll(fabric::PacketPort& port) {
  if (finished_.load(std::memory_order_relaxed)) return;
  const u64 now_ns = port.now_ns();
  if (!start_ns_) start_ns_ = now_ns;
  const u64 start_ns = *start_ns_;
  const u64 elapsed_ns = now_ns - start_ns;

  for (int packets = 0; packets < packets_per_poll; ++packets) {
    const auto received = port.receive(packet_);
    if (!received) break;
    record_reply(received->bytes, received->timestamp_ns - start_ns);
  }

  const bool sending = sent_ < plan_.count && elapsed_ns < plan_.send_until_ns;
  if (sending) {
    send_due(port, start_ns, elapsed_ns);
  } else if (answered_ == sent_ || elapsed_ns >= plan_.wait_until_ns) {
    finished_.store(true, std::memory_order_release);
  }
}

void LoadLoop::send_due(fabric::PacketPort& port, u64 start_ns, u64 elapsed_ns) {
  for (int packets = 0; packets < packets_per_poll; ++packets) {
    if (sent_ == plan_.count || plan_.due_ns[sent_] > elapsed_ns || sent_ - answered_ >= plan_.window) return;
    const u64 id = plan_.first_id + sent_;
    std::memcpy(packet_.data(), request(sent_), plan_.request_bytes);
    std::memcpy(packet_.data() + offsetof(Header, id), &id, sizeof(id));
    const auto timestamp_ns = port.send({packet_.data(), plan_.request_bytes});
    if (!timestamp_ns) return;  // the queue is full: this request goes late, and the schedule stands
    plan_.sent_ns[sent_] = *timestamp_ns - start_ns;
    plan_.outcomes[sent_] = Outcome::lost;
    ++sent_;
  }
}

void LoadLoop::record_reply(size_t bytes, u64 elapsed_ns) {
  if (bytes < sizeof(Header)) {
    ++strays_.unknown;
    return;
  }
  Header reply;
  std::memcpy(&reply, packet_.data(), sizeof(reply));
  const u64 index = reply.id - plan_.first_id;
  if (reply.id < plan_.first_id) {
    ++strays_.late;
  } else if (index >= sent_) {
    ++strays_.unknown;
  } else if (plan_.outcomes[index] != Outcome::lost) {
    ++strays_.duplicate;
  } else {
    plan_.received_ns[index] = elapsed_ns;
    plan_.outcomes[index] = is_right(index, reply, bytes - sizeof(Header)) ? Outcome::right : Outcome::wrong;
    ++answered_;
  }
}

bool LoadLoop::is_right(u64 index, const Header& reply, size_t body_bytes) const {
  Header asked;
  std::memcpy(&asked, request(index), sizeof(asked));
  return reply.magic == apps::reply_magic && reply.version == apps::protocol_version &&
         reply.operation == asked.operation && reply.status == apps::Status::ok &&
         body_bytes == plan_.body_bytes[index] &&
         apps::Digest::of(packet_.data() + sizeof(Header), body_bytes) == plan_.body_digests[index];
}

}  // namespace farseal::loadgen
