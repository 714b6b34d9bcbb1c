#include "extensions/smt/inbox.h"

#include <algorithm>

namespace farseal::smt {
namespace {

// Several senders have grants at once, in case one is busy with another receiver.
constexpr size_t overcommitment = 4;
// Once in this many rounds of grants the longest message goes first, so that no message starves.
constexpr u64 rounds_per_longest_first = 16;
constexpr u32 bookkeeping_bytes = 512;
constexpr size_t most_ranges = 32;

u32 start_of(u32 length) { return std::min(length, unscheduled_bytes); }

}  // namespace

bool Inbox::has_room() const {
  return unscheduled_held_ + unscheduled_bytes + bookkeeping_bytes <= budget_bytes_ / 2;
}

Inbox::Partial* Inbox::find(const RpcId& rpc) {
  if (partials_.empty()) return nullptr;
  const auto found = partials_.find(rpc);
  return found != partials_.end() ? &found->second : nullptr;
}

Inbox::Partial* Inbox::add(const Address& from, const Packet& packet, u64 now_ns) {
  const Header& header = packet.header;
  Partial* partial = find(header.rpc);
  if (partial != nullptr && (partial->length != header.length || partial->content != header.content)) {
    // The headers disagree, so one was altered. Start again once as many packets contradict as agree.
    if (++partial->contradictions < partial->packets) return nullptr;
    erase(header.rpc);
    partial = nullptr;
  }
  if (partial == nullptr) {
    const u32 start = start_of(header.length);
    if (!has_room()) return nullptr;
    const std::vector<bool> none((header.length + payload_bytes - 1) / payload_bytes);
    partial = &partials_
                   .emplace(header.rpc,
                            Partial{from, header.content, header.length, start, now_ns, Bytes(start), none})
                   .first->second;
    unscheduled_held_ += start + bookkeeping_bytes;
    scheduled_ += header.length > start ? 1 : 0;
  }
  if (header.offset >= partial->granted || partial->has_packet[header.offset / payload_bytes]) return nullptr;
  partial->has_packet[header.offset / payload_bytes] = true;
  ++partial->packets;
  partial->heard_ns = now_ns;
  copy_bytes(packet.payload, &partial->bytes[header.offset]);
  grants_due_ |= partial->granted < partial->length;
  return partial;
}

void Inbox::forget(Partial& partial, Range range) {
  const size_t end = std::min<size_t>(partial.has_packet.size(),
                                      round_up(range.offset + range.bytes, payload_bytes) / payload_bytes);
  for (size_t index = range.offset / payload_bytes; index < end; ++index) {
    partial.packets -= partial.has_packet[index] ? 1 : 0;
    partial.has_packet[index] = false;
  }
}

void Inbox::release(const Partial& partial) {
  const u32 start = start_of(partial.length);
  unscheduled_held_ -= start + bookkeeping_bytes;
  scheduled_held_ -= partial.bytes.size() - start;
  scheduled_ -= partial.length > start ? 1 : 0;
  reconsider_grants();
}

void Inbox::erase(const RpcId& rpc) {
  if (const Partial* partial = find(rpc)) {
    release(*partial);
    partials_.erase(rpc);
  }
}

void Inbox::erase_silent_since(u64 then_ns) {
  std::erase_if(partials_, [&](const auto& each) {
    const bool is_silent = each.second.heard_ns < then_ns;
    if (is_silent) release(each.second);
    return is_silent;
  });
}

void Inbox::ask_again(const RpcId& rpc, const Partial& partial) {
  size_t ranges = 0;
  for (u32 offset = 0; offset < partial.granted && ranges < most_ranges; offset += payload_bytes) {
    const u32 start = offset;
    while (offset < partial.granted && !partial.has_packet[offset / payload_bytes]) offset += payload_bytes;
    if (offset == start) continue;
    wire_.send(
        partial.peer,
        {Type::resend, at_server_, partial.content, rpc, start, std::min(offset, partial.length) - start},
        {});
    ++ranges;
  }
  if (ranges == 0) wire_.send(partial.peer, {Type::busy, at_server_, partial.content, rpc}, {});
}

bool Inbox::reserve_whole(Partial& partial) {
  const u64 more = partial.length - partial.bytes.size();
  if (scheduled_held_ + more > budget_bytes_ / 2) return false;
  partial.bytes.resize(partial.length);
  scheduled_held_ += more;
  return true;
}

void Inbox::grant(const RpcId& rpc, Partial& partial) {
  const u32 wanted = std::min(partial.length, partial.packets * payload_bytes + unscheduled_bytes);
  if (wanted != partial.length && wanted < partial.granted + unscheduled_bytes / 4) return;
  partial.granted = wanted;
  wire_.send(partial.peer, {Type::grant, at_server_, partial.content, rpc, wanted}, {});
}

void Inbox::send_grants(u64 stalled_since_ns) {
  if (!std::exchange(grants_due_, false)) return;
  std::vector<std::pair<const RpcId, Partial>*> waiting;
  for (auto& each : partials_) {
    const Partial& partial = each.second;
    const bool owes_us = partial.packets * payload_bytes < partial.granted;
    if (partial.granted < partial.length && !(owes_us && partial.heard_ns < stalled_since_ns))
      waiting.push_back(&each);
  }
  std::ranges::sort(waiting, {}, [](const auto* each) { return each->second.bytes_left(); });
  if (++rounds_ % rounds_per_longest_first == 0 && !waiting.empty())
    std::rotate(waiting.begin(), waiting.end() - 1, waiting.end());
  size_t turns = 0;
  for (auto* each : waiting) {
    if (!reserve_whole(each->second)) continue;
    grant(each->first, each->second);
    if (++turns == overcommitment) return;
  }
}

}  // namespace farseal::smt
