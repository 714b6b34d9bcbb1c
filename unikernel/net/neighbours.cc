#include "unikernel/net/neighbours.h"

#include <algorithm>

#include "unikernel/net/card.h"
#include "unikernel/net/discovery.h"
#include "unikernel/net/frame_queue.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

constexpr Mac every_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
constexpr u64 usual_trust_ns = 30 * ns_per_second;
constexpr u32 most_requests = 3;
constexpr size_t most_waiting_frames = 128;  // for each neighbour
constexpr size_t most_awaited_neighbours = 64;

struct Neighbour {
  IpAddress address;
  std::optional<Mac> mac;  // it stays in use while the neighbour is asked again
  u32 unanswered = 0;
  u64 heard_ns = 0;
  u64 used_ns = 0;
  u64 next_request_ns = 0;
  FrameQueue waiting;
  Link<Neighbour> link;  // while frames wait
};

using Bucket = std::array<Neighbour, 4>;

constinit std::array<Bucket, 256> table;
constinit List<Neighbour> awaited;
u32 last_identity;

Bucket& bucket_of(const IpAddress& address) { return table[address.low % table.size()]; }

Neighbour* find(const IpAddress& address) {
  Bucket& bucket = bucket_of(address);
  auto* found = std::ranges::find(bucket, address, &Neighbour::address);
  return found != bucket.end() ? found : nullptr;
}

void drop_waiting(Neighbour& neighbour) {
  while (!neighbour.waiting.empty()) neighbour.waiting.pop();
  awaited.remove(neighbour);
}

Neighbour& find_or_add(const IpAddress& address) {
  if (Neighbour* known = find(address)) return *known;
  Neighbour& oldest = *std::ranges::min_element(bucket_of(address), {}, &Neighbour::used_ns);
  drop_waiting(oldest);
  oldest = {};
  oldest.address = address;
  return oldest;
}

void ask(Neighbour& neighbour, u64 now) {
  neighbour.next_request_ns = now + neighbour_patience_ns;
  const bool asks_all = neighbour.unanswered++ > 0 || !neighbour.mac;
  if (!neighbour.address.is_v4()) return solicit_neighbour(neighbour.address);
  queue_frame(arp_frame({true, own_mac(), own_address().address, neighbour.address.as_v4()},
                        asks_all ? every_mac : *neighbour.mac));
}

// Null if there is no route.
Neighbour* neighbour_towards(const IpAddress& destination, u64 now, u64 trust_ns) {
  const std::optional<IpAddress> hop = next_hop(destination);
  if (!hop) return nullptr;
  Neighbour& neighbour = find_or_add(*hop);
  neighbour.used_ns = now;
  if ((!neighbour.mac || now > neighbour.heard_ns + trust_ns) && now >= neighbour.next_request_ns)
    ask(neighbour, now);
  return &neighbour;
}

void send_to(const Mac& mac, std::span<u8> frame) {
  copy_bytes(mac, frame.data());
  queue_frame(frame);
}

Mac group_mac(const IpAddress& group) {
  Mac mac = group.is_v4() ? Mac{1, 0} : Mac{0x33, 0x33};
  put_number(mac, 2, 4,
             group.is_v4() ? 0x5e00'0000 | (group.as_v4() & 0x7f'ffff) : static_cast<u32>(group.low));
  return mac;
}

}  // namespace

void send_frame(std::span<u8> frame, const IpAddress& source, const IpAddress& destination) {
  if (source.is_loopback() || !is_own(source)) return;
  copy_bytes(own_mac(), &frame[sizeof(Mac)]);
  put_number(frame, 2 * sizeof(Mac), 2, destination.is_v4() ? 0x0800 : 0x86dd);
  if (destination.is_multicast()) return send_to(group_mac(destination), frame);
  if (is_broadcast(destination)) return send_to(every_mac, frame);
  Neighbour* neighbour = neighbour_towards(destination, monotonic_ns(), usual_trust_ns);
  if (neighbour == nullptr) return;
  if (neighbour->mac) return send_to(*neighbour->mac, frame);
  if (!neighbour->link.is_listed) {
    // A scan of dead addresses holds little RAM, and cannot keep out a neighbour that answers.
    if (awaited.size() == most_awaited_neighbours) drop_waiting(*awaited.front());
    awaited.push_back(*neighbour);
    neighbour->unanswered = 1;
    pump_network_by(neighbour->next_request_ns);
  }
  if (neighbour->waiting.size() == most_waiting_frames) neighbour->waiting.pop();
  neighbour->waiting.push(frame);
}

void send_packet(const IpHeader& header, std::span<const u8> payload) {
  // An IPv4 packet may be cut up further on, so each has an identity.
  const bool has_identity =
      header.destination.is_v4() || header_bytes(header, false) + payload.size() > largest_packet;
  const size_t before = header_bytes(header, has_identity);
  const size_t most = round_down(largest_packet - before, has_identity ? 8 : 1);
  const u32 identity = ++last_identity;
  for (size_t offset = 0; offset < payload.size(); offset += most) {
    const std::span piece = payload.subspan(offset, std::min(most, payload.size() - offset));
    const Fragment fragment{identity, offset, offset + piece.size() == payload.size()};
    Frame room;
    const std::span frame = std::span(room).first(ethernet_header_bytes + before + piece.size());
    write_header(frame.subspan(ethernet_header_bytes), header,
                 has_identity ? std::optional(fragment) : std::nullopt);
    copy_bytes(piece, &frame[ethernet_header_bytes + before]);
    send_frame(frame, header.source, header.destination);
  }
}

void ask_the_way_to(const IpAddress& destination) {
  neighbour_towards(destination, monotonic_ns(), neighbour_patience_ns);
}

std::optional<Mac> next_hop_mac(u32 destination, u64 now_ns) {
  const Neighbour* neighbour = neighbour_towards(IpAddress::v4(destination), now_ns, neighbour_patience_ns);
  if (neighbour == nullptr) return std::nullopt;
  if (neighbour->unanswered > 0) flush_frames();
  return neighbour->mac;
}

void learn_neighbour(const IpAddress& address, const Mac& mac, bool is_calling) {
  if ((mac[0] & 1) != 0 || !address.is_unicast() || is_own(address)) return;
  Neighbour* neighbour = is_calling ? &find_or_add(address) : find(address);
  if (neighbour == nullptr) return;
  neighbour->mac = mac;
  neighbour->unanswered = 0;
  neighbour->heard_ns = monotonic_ns();
  for (; !neighbour->waiting.empty(); neighbour->waiting.pop()) send_to(mac, neighbour->waiting.front());
  awaited.remove(*neighbour);
}

void receive_arp(const Arp& arp) {
  const bool asks_for_us = arp.is_request && is_own(arp.target);
  learn_neighbour(IpAddress::v4(arp.sender), arp.sender_mac, asks_for_us);
  if (asks_for_us && (arp.sender_mac[0] & 1) == 0)
    queue_frame(arp_frame({false, own_mac(), arp.target, arp.sender}, arp.sender_mac));
}

bool frames_await_neighbours() { return !awaited.empty(); }

u64 keep_neighbours(u64 now_ns) {
  u64 next = never;
  for (Neighbour& neighbour : awaited) {
    if (now_ns >= neighbour.next_request_ns && neighbour.unanswered >= most_requests) {
      drop_waiting(neighbour);
      continue;
    }
    if (now_ns >= neighbour.next_request_ns) ask(neighbour, now_ns);
    next = std::min(next, neighbour.next_request_ns);
  }
  return next;
}

}  // namespace farseal::kernel
