#include "unikernel/net/stack.h"

#include "unikernel/machine/clock.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/net/card.h"
#include "unikernel/net/connection.h"
#include "unikernel/net/discovery.h"
#include "unikernel/net/frame_queue.h"
#include "unikernel/net/inbound.h"
#include "unikernel/net/neighbours.h"
#include "unikernel/net/smoltcp.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {

constinit CoreLock network_lock;

namespace {

using namespace smoltcp;

// So that a flood leaves time for other things.
constexpr int frames_per_round = 64;
constexpr size_t most_queued_frames = 512;
constexpr u64 dhcp_patience_s = 60;  // a switch may block a new port for half of this

Stack* the_stack;
Nic* nic;
Dhcp* dhcp;  // null with a static address
u64 next_dhcp_ns = never;
RoceHandler* roce_handler;
constinit Addressing configured;
constinit FrameQueue queued;

constinit std::atomic<u64> next_ns{never};
constinit std::atomic<u64> roce_deadline_ns{never};
constinit std::atomic<u64> frames_moved;
constinit std::atomic<u64> activity;
constinit std::atomic<bool> is_armed;
constinit std::atomic<bool> was_interrupted;

void follow_dhcp(std::span<const u8> frame, u64 now) {
  next_dhcp_ns = smoltcp_dhcp_poll(dhcp, lend(frame), now);
  Addressing lease;
  if (!smoltcp_dhcp_take_lease(dhcp, &lease)) return;
  if (!is_unicast(lease.address)) lease = {};
  if (configured.gateway != 0 || !is_unicast(lease.gateway)) lease.gateway = configured.gateway;
  if (configured.name_server != 0) lease.name_server = configured.name_server;
  if (const u32 old = own_address().address; old != 0 && lease.address != old)
    report(Text("DHCP has taken the address ", describe(old), " away, and its connections with it"));
  set_own_address(lease);
  smoltcp_dhcp_set_address(dhcp, &lease);
}

bool is_dhcp_reply(const Packet& packet) {
  return packet.protocol == Protocol::udp && packet.source.is_v4() && !packet.fragment &&
         packet.from().port == 67 && packet.to().port == 68;
}

void receive(std::span<const u8> frame, u64 now) {
  if (frame.empty() || ((frame[0] & 1) == 0 &&
                        !std::ranges::equal(frame.first(std::min(frame.size(), sizeof(Mac))), nic->mac)))
    return;
  if (const std::optional<Packet> packet = packet_in(frame)) {
    if (dhcp != nullptr && is_dhcp_reply(*packet)) return follow_dhcp(frame, now);
    receive_packet(*packet, now);
  } else if (const std::optional<Arp> arp = arp_in(frame)) {
    receive_arp(*arp);
    if (dhcp != nullptr && !arp->is_request) follow_dhcp(frame, now);  // it finds its server by itself
  }
}

bool take_roce_frame(u64 now) {
  if (roce_handler == nullptr || !is_plain_udp_for(nic->frame(), {own_address().address, roce_port}))
    return false;
  roce_handler->receive(nic->frame(), now);
  return true;
}

void keep_roce_time(u64 now) {
  if (now < roce_deadline_ns.load(std::memory_order_relaxed)) return;
  roce_deadline_ns.store(never, std::memory_order_relaxed);
  roce_handler->keep_time(now);
}

// False if there is other work too.
bool serve_roce_alone() {
  if (roce_handler == nullptr) return false;
  const u64 now = monotonic_ns();
  for (int count = 0; count < frames_per_round && nic->has_frame() && take_roce_frame(now); ++count) {
    nic->release_frame();
    ++frames_moved;
  }
  keep_roce_time(now);
  nic->flush();
  return !nic->has_frame() && now < next_ns.load(std::memory_order_relaxed);
}

void receive_some(u64 now) {
  for (int count = 0; count < frames_per_round && nic->has_frame(); ++count) {
    if (!take_roce_frame(now)) receive(nic->frame(), now);
    nic->release_frame();
    ++frames_moved;
  }
}

bool has_work() {
  if (nic != nullptr && nic->has_frame()) return true;
  const u64 next = next_network_ns();
  return next != never && next <= monotonic_ns();
}

void await_lease() {
  dhcp = smoltcp_dhcp_create(nic->mac.data(), random_word());
  next_dhcp_ns = 0;
  const u64 deadline = monotonic_ns() + dhcp_patience_s * ns_per_second;
  pump_network();
  for (u64 turns = 0; own_address().address == 0; ++turns) {
    if (has_work()) pump_network();
    if (monotonic_ns() > deadline)
      stop(Text("no DHCP server has answered in ", dhcp_patience_s, " s; give the machine a static address"));
    spin(turns);
  }
}

}  // namespace

Stack* smoltcp::stack() { return the_stack; }

void start_network(const Addressing& wanted, const std::optional<Mac>& port) {
  const NetworkLocked locked;
  nic = find_nic(has_launcher() ? 1 : 256, port);
  if (nic == nullptr) return;
  if ((nic->mac[0] & 1) != 0) stop(Text("the NIC has no address of its own"));
  the_stack = smoltcp_create(random_word());
  start_inbound();
  configured = wanted;
  set_own_address(wanted);
  start_discovery(wanted.address == 0);  // a machine that was told its address takes no other from the link
  wanted.address == 0 ? await_lease() : pump_network();
}

bool has_nic() { return nic != nullptr; }

void set_roce_handler(RoceHandler& handler) { roce_handler = &handler; }

void call_roce_handler_by(u64 deadline_ns) {
  if (deadline_ns < roce_deadline_ns.load(std::memory_order_relaxed))
    roce_deadline_ns.store(deadline_ns, std::memory_order_relaxed);
}

const Mac& own_mac() { return nic->mac; }

bool can_transmit_frame() { return nic != nullptr && nic->can_transmit(); }

bool transmit_frame(std::span<const u8> frame) {
  if (!can_transmit_frame()) return false;
  nic->transmit(frame);
  ++frames_moved;
  return true;
}

void queue_frame(std::span<const u8> frame) {
  if (queued.empty() && transmit_frame(frame)) return;
  if (queued.size() < most_queued_frames) queued.push(frame);
  pump_network_by(0);
}

void flush_frames() {
  if (nic != nullptr) nic->flush();
}

void pump_network() {
  if (nic == nullptr) return;
  const u64 now = monotonic_ns();
  while (!queued.empty() && transmit_frame(queued.front())) queued.pop();
  receive_some(now);
  if (now >= next_dhcp_ns) follow_dhcp({}, now);
  keep_roce_time(now);
  const u64 next =
      std::min({next_dhcp_ns, keep_discovering(now), Connection::sweep(now), keep_neighbours(now)});
  nic->flush();
  next_ns.store(queued.empty() ? next : now, std::memory_order_relaxed);
  ++activity;
}

void pump_network_by(u64 deadline_ns) {
  if (deadline_ns < next_ns.load(std::memory_order_relaxed))
    next_ns.store(deadline_ns, std::memory_order_relaxed);
}

void poll_network() {
  if ((!was_interrupted.load(std::memory_order_relaxed) && !has_work()) || !network_lock.try_lock()) return;
  if (was_interrupted.exchange(false) && is_armed.exchange(false)) nic->want_interrupt(false);
  if (!serve_roce_alone()) pump_network();
  network_lock.unlock();
}

void drain_network() {
  constexpr u64 patience_ns = 5 * ns_per_second;
  constexpr u64 datagram_patience_ns = ns_per_second;
  if (nic == nullptr) return;
  const NetworkLocked locked;
  u64 least = never;
  for (u64 turns = 0, deadline = 0; least != 0; ++turns) {
    const u64 left = Connection::finish_programs();
    pump_network();
    if (left < least) deadline = monotonic_ns() + patience_ns;
    least = std::min(least, left);
    if (monotonic_ns() > deadline) return report(Text(left, " bytes that the program sent were never taken"));
    spin(turns);
  }
  // A last datagram may be waiting for its neighbour's answer, or for the card.
  const u64 end_ns = monotonic_ns() + datagram_patience_ns;
  for (u64 turns = 0; (frames_await_neighbours() || !queued.empty()) && monotonic_ns() < end_ns; ++turns) {
    pump_network();
    spin(turns);
  }
}

u64 next_network_ns() {
  return std::min(next_ns.load(std::memory_order_relaxed), roce_deadline_ns.load(std::memory_order_relaxed));
}

u64 nic_frames() { return frames_moved.load(std::memory_order_relaxed); }
u64 network_activity() { return activity.load(std::memory_order_acquire); }

bool arm_network_interrupt() {
  if (nic == nullptr) return !network_has_news();
  if (!is_armed) {
    const NetworkLocked locked;
    is_armed = true;
    nic->want_interrupt(true);
  }
  return !nic->has_frame() && !network_has_news();
}

void note_network_interrupt() { was_interrupted = true; }

extern "C" {

u8* kernel_allocate(size_t bytes) { return static_cast<u8*>(heap_allocate(bytes, true)); }
void kernel_free(u8* memory, size_t bytes) { heap_free(memory, bytes); }

[[noreturn]] void kernel_panic(Bytes message) {
  stop(Text("the network stack crashed: ",
            std::string_view(reinterpret_cast<const char*>(message.data), message.size)));
}

bool kernel_can_transmit() { return queued.empty() && can_transmit_frame(); }

// A DHCP server could name the loopback as its address.
void kernel_transmit_frame(Bytes bytes) {
  const std::span frame(bytes.data, bytes.size);
  if (packet_in(frame) || arp_in(frame)) queue_frame(frame);
}

void kernel_transmit_packet(Bytes bytes) {
  const std::span frame(const_cast<u8*>(bytes.data), bytes.size);
  const std::span packet = frame.subspan(ethernet_header_bytes);
  const bool is_v4 = packet[0] >> 4 == 4;
  const std::span addresses = is_v4 ? packet.subspan(12, 8) : packet.subspan(8, 32);
  send_frame(frame, IpAddress::read(addresses.first(addresses.size() / 2)),
             IpAddress::read(addresses.last(addresses.size() / 2)));
}
}

}  // namespace farseal::kernel
