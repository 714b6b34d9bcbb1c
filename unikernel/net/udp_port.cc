#include "unikernel/net/udp_port.h"

#include "unikernel/machine/clock.h"

namespace farseal::kernel {
namespace {

using namespace smoltcp;

constexpr u32 most_stuck_looks = 3;

constinit List<UdpPort> sending;

}  // namespace

bool UdpPort::open(Endpoint local, size_t buffer_bytes) {
  if (!incoming_.resize(buffer_bytes) || !outgoing_.resize(buffer_bytes)) return false;
  handle_ = smoltcp_udp_create(stack(), lend(incoming_.bytes()), lend(outgoing_.bytes()));
  return smoltcp_udp_bind(stack(), handle_, local_ = local);
}

void UdpPort::close() {
  sending.remove(*this);
  if (is_open()) smoltcp_destroy(stack(), std::exchange(handle_, nullptr));
}

void UdpPort::keep_time(u64 now) {
  const size_t old = std::exchange(unsent_, smoltcp_udp_status(stack(), handle_).unsent);
  if (unsent_ == 0) return sending.remove(*this);
  if (unsent_ < old) stuck_looks_ = 0;
  if (now < next_look_ns_) return;
  next_look_ns_ = now + neighbour_patience_ns;
  ask_the_way_to(first_destination_);
  // smoltcp would hold a datagram for a neighbour that never answers, and all those behind it, for ever.
  // Binding drops them, but also those that have come in.
  if (++stuck_looks_ >= most_stuck_looks && !peek()) smoltcp_udp_bind(stack(), handle_, local_);
}

u64 UdpPort::sweep(u64 now) {
  u64 next = never;
  for (UdpPort& port : sending) {
    port.keep_time(now);
    if (port.link.is_listed) next = std::min(next, port.next_look_ns_);
  }
  return next;
}

bool UdpPort::send(Endpoint remote, std::span<const u8> bytes) {
  if (!has_route_to(remote.address) || !smoltcp_udp_send(stack(), handle_, lend(bytes), remote)) return false;
  unsent_ = smoltcp_udp_status(stack(), handle_).unsent;
  if (link.is_listed) return true;
  sending.push_back(*this);
  first_destination_ = remote.address;
  stuck_looks_ = 0;
  next_look_ns_ = monotonic_ns() + neighbour_patience_ns;
  return true;
}

std::optional<UdpPort::Datagram> UdpPort::peek() {
  Bytes bytes{};
  Endpoint sender;
  if (!is_open() || !smoltcp_udp_peek(stack(), handle_, &bytes, &sender)) return std::nullopt;
  return Datagram{{bytes.data, bytes.size}, sender};
}

void UdpPort::pop() { smoltcp_udp_pop(stack(), handle_); }

size_t UdpPort::received_bytes() { return is_open() ? smoltcp_udp_status(stack(), handle_).received : 0; }

}  // namespace farseal::kernel
