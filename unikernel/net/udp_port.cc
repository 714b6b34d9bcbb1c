#include "unikernel/net/udp_port.h"

#include "unikernel/machine/clock.h"

namespace farseal::kernel {

using namespace smoltcp;

bool UdpPort::open(Endpoint local, size_t buffer_bytes) {
  if (!incoming_.resize(buffer_bytes) || !outgoing_.resize(buffer_bytes)) return false;
  handle_ = smoltcp_udp_create(stack(), lend(incoming_.bytes()), lend(outgoing_.bytes()));
  return smoltcp_udp_bind(stack(), handle_, local_ = local);
}

void UdpPort::close() {
  if (is_open()) smoltcp_destroy(stack(), std::exchange(handle_, nullptr));
}

// smoltcp would hold a datagram for a neighbour that never answers, and all those behind it, for ever.
void UdpPort::drop_if_stuck() {
  constexpr u64 patience_ns = 3 * ns_per_second;
  const size_t unsent = smoltcp_udp_status(stack(), handle_).unsent;
  const u64 now = monotonic_ns();
  if (unsent == 0 || unsent < unsent_) last_moved_ns_ = now;
  if (elapsed(last_moved_ns_, now) < patience_ns || peek()) return;
  smoltcp_udp_bind(stack(), handle_, local_);
  last_moved_ns_ = now;
}

bool UdpPort::send(Endpoint remote, std::span<const u8> bytes) {
  drop_if_stuck();
  const bool sent = has_route_to(remote.address) && smoltcp_udp_send(stack(), handle_, lend(bytes), remote);
  unsent_ = smoltcp_udp_status(stack(), handle_).unsent;
  return sent;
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
