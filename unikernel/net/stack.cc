#include "unikernel/net/stack.h"

#include "unikernel/machine/clock.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/physical.h"
#include "unikernel/net/card.h"
#include "unikernel/net/connection.h"
#include "unikernel/net/frames.h"
#include "unikernel/net/smoltcp.h"
#include "unikernel/net/udp_port.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {

constinit CoreLock network_lock;

namespace {

using namespace smoltcp;

// So that a flood leaves time for other things.
constexpr int frames_per_round = 64;
constexpr int most_rounds = 16;
constexpr u64 introduction_interval_ns = 30 * ns_per_second;
constexpr u64 dhcp_patience_s = 60;  // a switch may block a new port for half of this

// Frames that this machine sends to itself.
struct Loop {
  struct Frame {
    size_t size;
    std::array<u8, largest_frame> bytes;
  };

  bool is_full() const { return pushed - popped == frames.size(); }

  u64 pushed;
  u64 popped;
  std::array<Frame, 128> frames;
};

Stack* the_stack;
Nic* nic;
Loop* loop;
Mac mac{2, 0, 0, 0, 0, 1};
constinit Addressing configured;
constinit Addressing own;
u64 next_introduction_ns;
RoceHandler* roce_handler;

struct Neighbour {
  u32 address;
  std::optional<Mac> mac;
  u64 next_request_ns;
};
constinit std::array<Neighbour, 256> neighbours{};

constinit std::atomic<u64> next_ns{never};
constinit std::atomic<u64> roce_deadline_ns{never};
constinit std::atomic<u64> frames_moved;
constinit std::atomic<u64> activity;
constinit std::atomic<u64> activity_told;
constinit std::atomic<bool> is_armed;
constinit std::atomic<bool> was_interrupted;

void set_address(const Addressing& addressing) {
  own = addressing;
  smoltcp_set_address(the_stack, &own);
  next_introduction_ns = 0;
}

// smoltcp asks for one neighbour a second, so it is told our own addresses before it has to ask.
void introduce_ourselves(u64 now) {
  next_introduction_ns = now + introduction_interval_ns;
  for (const u32 address : {loopback_address, own.address}) {
    if (address != 0) smoltcp_receive(the_stack, lend(arp_reply(mac, address)), now);
  }
}

void receive(std::span<const u8> frame, u64 now) {
  const std::optional<TcpCall> call = tcp_call_in(frame);
  if (!call || prepare_to_answer(call->to, call->from)) smoltcp_receive(the_stack, lend(frame), now);
  if (call) Connection::sweep(now);
}

bool take_roce_frame(u64 now) {
  if (roce_handler == nullptr || !is_plain_udp_for(nic->frame(), {own.address, roce_port})) return false;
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

void learn_from(std::span<const u8> frame) {
  const std::optional<ArpSender> sender = arp_sender_in(frame);
  if (!sender) return;
  Neighbour& neighbour = neighbours[sender->address % neighbours.size()];
  if (neighbour.address == sender->address) neighbour.mac = sender->mac;
}

void receive_some(u64 now) {
  for (int count = 0; count < frames_per_round && loop->popped != loop->pushed; ++count, ++loop->popped) {
    const Loop::Frame& frame = loop->frames[loop->popped % loop->frames.size()];
    receive(std::span(frame.bytes).first(frame.size), now);
  }
  for (int count = 0; count < frames_per_round && nic != nullptr && nic->has_frame(); ++count) {
    if (!take_roce_frame(now) && !mentions_loopback(nic->frame())) {
      learn_from(nic->frame());
      receive(nic->frame(), now);
    }
    nic->release_frame();
    ++frames_moved;
  }
}

void follow_dhcp() {
  Addressing lease;
  if (!smoltcp_take_lease(the_stack, &lease)) return;
  if (!is_unicast(lease.address)) lease = {};
  if (configured.gateway != 0 || !is_unicast(lease.gateway)) lease.gateway = configured.gateway;
  if (configured.name_server != 0) lease.name_server = configured.name_server;
  if (own.address != 0 && lease.address != own.address)
    report(Text("DHCP has taken the address ", describe(own.address), " away, and its connections with it"));
  set_address(lease);
}

bool is_on_link(u32 address) { return u64{address ^ own.address} >> (32 - own.prefix) == 0; }

bool has_work() {
  if (nic != nullptr && nic->has_frame()) return true;
  const u64 next = next_network_ns();
  return next != never && next <= monotonic_ns();
}

void await_lease() {
  smoltcp_start_dhcp(the_stack);
  const u64 deadline = monotonic_ns() + dhcp_patience_s * ns_per_second;
  pump_network();
  for (u64 turns = 0; own.address == 0; ++turns) {
    if (has_work()) pump_network();
    if (monotonic_ns() > deadline)
      stop(Text("no DHCP server has answered in ", dhcp_patience_s, " s; give the machine a static address"));
    spin(turns);
  }
}

}  // namespace

Stack* smoltcp::stack() { return the_stack; }

void start_network(const Addressing& wanted) {
  const NetworkLocked locked;
  const u32 buses = has_launcher() ? 1 : 256;
  nic = find_virtio_net(buses);
  if (nic == nullptr) nic = find_e1000e(buses);
  if (nic != nullptr) mac = nic->mac;
  if ((mac[0] & 1) != 0) stop(Text("the NIC has no address of its own"));
  loop = reinterpret_cast<Loop*>(allocate_pages(sizeof(Loop) / page_bytes + 1));
  the_stack = smoltcp_create(mac.data(), random_word());
  configured = wanted;
  set_address(nic != nullptr ? wanted : Addressing{});
  if (nic != nullptr && wanted.address == 0) await_lease();
}

bool has_nic() { return nic != nullptr; }
const Addressing& own_address() { return own; }
bool is_own(u32 address) { return address == loopback_address || (address != 0 && address == own.address); }

bool has_route_to(u32 address) {
  if (is_loopback(address) || own.address == 0) return is_own(address);
  return own.gateway != 0 || !is_unicast(address) || is_on_link(address);
}

u32 source_for(u32 destination) { return is_loopback(destination) ? loopback_address : own.address; }

void ask_the_way_to(u32 destination) {
  if (!is_unicast(destination) || is_own(destination) || !has_route_to(destination)) return;
  const u32 neighbour = is_on_link(destination) ? destination : own.gateway;
  if (nic->can_transmit()) nic->transmit(arp_request(mac, own.address, neighbour));
}

void set_roce_handler(RoceHandler& handler) { roce_handler = &handler; }

void call_roce_handler_by(u64 deadline_ns) {
  if (deadline_ns < roce_deadline_ns.load(std::memory_order_relaxed))
    roce_deadline_ns.store(deadline_ns, std::memory_order_relaxed);
}

const Mac& own_mac() { return mac; }

std::optional<Mac> next_hop_mac(u32 destination, u64 now_ns) {
  const u32 address = is_on_link(destination) ? destination : own.gateway;
  Neighbour& neighbour = neighbours[address % neighbours.size()];
  if (neighbour.address != address) neighbour = {address, std::nullopt, 0};
  if (now_ns >= neighbour.next_request_ns) {
    neighbour.next_request_ns = now_ns + neighbour_patience_ns;
    ask_the_way_to(destination);
    nic->flush();
  }
  return neighbour.mac;
}

bool can_transmit_frame() { return nic != nullptr && nic->can_transmit(); }

bool transmit_frame(std::span<const u8> frame) {
  if (!can_transmit_frame()) return false;
  nic->transmit(frame);
  ++frames_moved;
  return true;
}

void flush_frames() {
  if (nic != nullptr) nic->flush();
}

void pump_network() {
  const u64 now = monotonic_ns();
  u64 next = 0;
  for (int round = 0; round < most_rounds && (round == 0 || loop->popped != loop->pushed); ++round) {
    if (now >= next_introduction_ns) introduce_ourselves(now);
    receive_some(now);
    follow_dhcp();
    next = smoltcp_transmit(the_stack, now);
  }
  keep_roce_time(now);
  next = std::min({next, Connection::sweep(now), UdpPort::sweep(now)});
  if (nic != nullptr) nic->flush();
  next_ns.store(loop->popped != loop->pushed ? now : next, std::memory_order_relaxed);
  ++activity;
}

void finish_transmitting(u64 pump_by_ns) {
  if (loop->popped != loop->pushed) return pump_network();
  if (nic != nullptr) nic->flush();
  next_ns.store(std::min(next_ns.load(std::memory_order_relaxed), pump_by_ns), std::memory_order_relaxed);
}

void poll_network() {
  if ((!was_interrupted.load(std::memory_order_relaxed) && !has_work()) || !network_lock.try_lock()) return;
  if (was_interrupted.exchange(false) && is_armed.exchange(false)) nic->want_interrupt(false);
  if (!serve_roce_alone()) pump_network();
  network_lock.unlock();
}

void drain_network() {
  constexpr u64 patience_ns = 5 * ns_per_second;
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
}

u64 next_network_ns() {
  return std::min(next_ns.load(std::memory_order_relaxed), roce_deadline_ns.load(std::memory_order_relaxed));
}

u64 nic_frames() { return frames_moved.load(std::memory_order_relaxed); }
u64 network_activity() { return activity.load(std::memory_order_acquire); }
bool network_has_news() { return network_activity() != activity_told.load(std::memory_order_relaxed); }

bool take_network_news() {
  const u64 latest = network_activity();
  return activity_told.exchange(latest, std::memory_order_relaxed) != latest;
}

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

bool kernel_can_transmit() { return !loop->is_full() && (nic == nullptr || nic->can_transmit()); }

// smoltcp answers some frames at once, without asking for room. Those answers may be lost.
void kernel_transmit(Bytes bytes) {
  const std::span frame(bytes.data, bytes.size);
  if (!kernel_can_transmit()) return;
  if (is_addressed_to(frame, mac) || mentions_loopback(frame)) {
    Loop::Frame& looped = loop->frames[loop->pushed++ % loop->frames.size()];
    copy_bytes(frame, looped.bytes.data());
    looped.size = frame.size();
  } else if (nic != nullptr) {
    nic->transmit(frame);
    ++frames_moved;
  }
}
}

}  // namespace farseal::kernel
