#include "unikernel/roce/host.h"

#include <new>

#include "unikernel/machine/clock.h"

namespace farseal::kernel {
namespace {

alignas(RoceHost) std::array<u8, sizeof(RoceHost)> room;
RoceHost* host;

}  // namespace

RoceHost& RoceHost::open() {
  const NetworkLocked locked;
  if (host == nullptr) host = new (room.data()) RoceHost;
  return *host;
}

RoceHost::RoceHost() : device_(*this, random_word()) {
  static_assert(roce_port == roce::udp_port && never == roce::never);
  claim_.take(Protocol::udp, {0, roce_port});
  set_roce_handler(*this);
}

u64 RoceHost::now_ns() { return monotonic_ns(); }
void RoceHost::poll() { poll_network(); }

void RoceHost::flush() {
  flush_frames();
  call_roce_handler_by(device_.due_ns());
}

roce::Station RoceHost::own() const { return {own_mac(), own_address().address}; }
size_t RoceHost::largest_frame() const { return kernel::largest_frame; }
std::optional<Mac> RoceHost::next_hop(u32 address) { return next_hop_mac(address, monotonic_ns()); }
bool RoceHost::can_transmit() { return can_transmit_frame(); }
void RoceHost::transmit(std::span<const u8> frame) { transmit_frame(frame); }

void RoceHost::receive(std::span<const u8> frame, u64 now_ns) {
  device_.receive(frame, now_ns);
  call_roce_handler_by(device_.due_ns());
}

void RoceHost::keep_time(u64 now_ns) { call_roce_handler_by(device_.advance(now_ns)); }

}  // namespace farseal::kernel
