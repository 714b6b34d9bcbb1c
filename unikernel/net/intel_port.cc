#include "unikernel/net/intel_port.h"

#include <algorithm>

#include "unikernel/machine/clock.h"
#include "unikernel/machine/trap_frame.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

// Only cards for copper, with their own PHYs.
constexpr size_t e1000e_identities = 3;
constexpr auto identities = std::to_array<u32>({
    0x10d3'8086, 0x10f6'8086, 0x150c'8086,               // 82574 and 82583; all the rest are igb
    0x10c9'8086, 0x10e8'8086, 0x1526'8086, 0x150a'8086,  // 82576
    0x150e'8086, 0x1516'8086,                            // 82580
    0x1521'8086,                                         // I350
    0x1533'8086, 0x157b'8086, 0x1539'8086,               // I210 and I211
});

constexpr u64 register_bytes = 128 * kib;

enum Register : u32 {
  control = 0x0,
  device_status = 0x8,
  extended_control = 0x18,
  phy_access = 0x20,
  interrupt_causes = 0xc0,
  unmask_interrupts = 0xd0,
  mask_interrupts = 0xd8,
  receive_control = 0x100,
  transmit_control = 0x400,
  transmit_gap = 0x410,
  own_address = 0x5400,
  pcie_control = 0x5b00,
  semaphore = 0x5b50,
  shared_claims = 0x5b5c,
  pcie_control_2 = 0x5b64,
};

// From a queue's first register.
enum QueueRegister : u32 {
  ring_base = 0,
  ring_bytes = 8,
  buffer_layout = 0xc,
  ring_head = 0x10,
  ring_tail = 0x18,
  queue_control = 0x28,
};

void wait_ms(u64 count) {
  for (const u64 start = monotonic_ns(); monotonic_ns() - start < count * ns_per_millisecond;) continue;
}

template <typename Condition>
bool wait_for(u64 most_ms, Condition is_met) {
  for (u64 waited = 0; !is_met(); ++waited) {
    if (waited == most_ms) return false;
    wait_ms(1);
  }
  return true;
}

}  // namespace

IntelPort::IntelPort(const PciDevice& device)
    : device_(device),
      registers_(device.map(0, register_bytes)),
      is_igb_(std::ranges::find(identities, device.read(0)) >= identities.begin() + e1000e_identities),
      receive_queue_(is_igb_ ? 0xc000 : 0x2800),
      transmit_queue_(is_igb_ ? 0xe000 : 0x3800) {
  device.enable_registers();
}

IntelPort::List IntelPort::find_all(u32 buses) {
  List ports;
  size_t count = 0;
  const std::span<const u32> all(identities);
  for (const std::span<const u32> family : {all.first(e1000e_identities), all.subspan(e1000e_identities)}) {
    for (u32 seen = 0; count < ports.size(); ++seen) {
      const std::optional<PciDevice> device = PciDevice::find(family, buses, seen);
      if (!device) break;
      // Firmware may leave an unused port with no addresses. For the first port, mapping it names that fault.
      if (count == 0 || device->is_mappable(0, register_bytes)) ports[count++] = IntelPort(*device);
    }
  }
  return ports;
}

// Waiting for the first port, and not for any, makes the choice the same at every boot.
const IntelPort& IntelPort::first_with_link(const List& ports) {
  constexpr u64 negotiation_ms = 6000;
  for (const std::optional<IntelPort>& port : ports) {
    if (port) port->bring_link_up();
  }
  wait_for(negotiation_ms, [&] { return ports[0]->has_link(); });
  const auto linked = std::ranges::find_if(ports, [](const auto& port) { return port && port->has_link(); });
  return linked != ports.end() ? **linked : *ports[0];
}

bool IntelPort::has_link() const { return (at(device_status) & 1 << 1) != 0; }

// An igb card's firmware shares the PHYs with the driver. Each side notes its claims in one register, which
// two semaphores guard. Returns false, with nothing changed, if one of the claims `unless_held` stands.
bool IntelPort::change_shared_claims(u32 unless_held, u32 taken, u32 given_up) const {
  constexpr u32 among_drivers = 1;  // reading the register takes this one
  constexpr u32 against_firmware = 2;
  wait_for(100, [&] { return (at(semaphore) & among_drivers) == 0; });  // or its holder was the boot loader
  const auto keeps_firmware_out = [&] {
    at(semaphore) = at(semaphore) | against_firmware;
    return (at(semaphore) & against_firmware) != 0;
  };
  const bool may_change = wait_for(100, keeps_firmware_out) && (at(shared_claims) & unless_held) == 0;
  if (may_change) at(shared_claims) = (at(shared_claims) | taken) & ~given_up;
  at(semaphore) = at(semaphore) & ~(among_drivers | against_firmware);
  return may_change;
}

// This also powers up a PHY that an earlier system left off.
void IntelPort::negotiate_link() const {
  constexpr std::array<u32, 4> phy_claims{1 << 1, 1 << 2, 1 << 5,
                                          1 << 6};  // the firmware's are 16 bits higher
  constexpr u32 write_control_of_own_phy = 1 << 26 | 1 << 21;
  constexpr u32 negotiate_again = 0x1340;
  constexpr u32 finished = 1 << 28;
  const u32 claim = phy_claims[at(device_status) >> 2 & 3];
  if (!wait_for(10, [&] { return change_shared_claims(claim << 16, claim, 0); })) return;
  at(phy_access) = write_control_of_own_phy | negotiate_again;
  wait_for(100, [&] { return (at(phy_access) & finished) != 0; });
  change_shared_claims(0, 0, claim);
}

void IntelPort::bring_link_up() const {
  constexpr u32 set_link_up = 1 << 6;
  constexpr u32 forced_speed_and_duplex = 3 << 11;
  at(control) = (at(control) | set_link_up) & ~forced_speed_and_duplex;
  if (is_igb_ && !has_link()) negotiate_link();
}

// The PHY is not reset, so a link that the firmware or a management controller uses stays up.
void IntelPort::reset() const {
  constexpr u32 stop_transfers = 1 << 2;
  constexpr u32 transferring = 1 << 19;
  constexpr u32 resetting = 1 << 26;
  at(mask_interrupts) = ~u32{0};
  at(receive_control) = 0;
  at(transmit_control) = 0;
  // A reset in the middle of a transfer can hang the bus.
  at(control) = at(control) | stop_transfers;
  wait_for(80, [&] { return (at(device_status) & transferring) == 0; });
  at(control) = (at(control) & ~stop_transfers) | resetting;
  wait_ms(20);  // the port reloads its address from its flash meanwhile
  if ((at(control) & resetting) != 0) stop(Text("the Intel network card does not come out of its reset"));
  at(mask_interrupts) = ~u32{0};
  bring_link_up();
}

void IntelPort::place_ring(u32 first_register, u64 address, u32 descriptors) const {
  at(first_register + queue_control) =
      0;  // an igb queue may be enabled by a reset, and then ignores the rest
  at(first_register + ring_base) = static_cast<u32>(address);
  at(first_register + ring_base + 4) = address >> 32;
  at(first_register + ring_bytes) = descriptors * 16;
  at(first_register + ring_head) = 0;
  at(first_register + ring_tail) = 0;
}

void IntelPort::start_e1000e_queues() const {
  constexpr u32 write_back_each_descriptor = 1 << 24 | 1 << 16;
  constexpr u32 must_be_set = 1 << 22;
  constexpr u32 usual_gap = 8 | 8 << 10 | 6 << 20;
  // These cards lose completions without the two bits.
  at(pcie_control) = at(pcie_control) | 1 << 22;
  at(pcie_control_2) = at(pcie_control_2) | 1;
  at(receive_queue_ + queue_control) = write_back_each_descriptor;
  at(transmit_queue_ + queue_control) = write_back_each_descriptor | must_be_set;
  at(transmit_gap) = usual_gap;
}

void IntelPort::start_igb_queues() const {
  constexpr u32 driver_is_loaded = 1 << 28;
  constexpr u32 advanced_descriptors_of_2_kib = 1 << 25 | 2;
  constexpr u32 enabled = 1 << 25;
  constexpr u32 fetch_early_and_write_back_each = 8 | 1 << 8 | 1 << 16;
  at(extended_control) = at(extended_control) | driver_is_loaded;
  at(receive_queue_ + buffer_layout) = advanced_descriptors_of_2_kib;
  for (const u32 queue : {receive_queue_, transmit_queue_}) {
    at(queue + queue_control) = enabled | fetch_early_and_write_back_each;
    // Until then the queue ignores its tail.
    if (!wait_for(100, [&] { return (at(queue + queue_control) & enabled) != 0; }))
      stop(Text("the igb card does not start its queues"));
  }
}

void IntelPort::start(u64 receive_ring, u64 transmit_ring, u32 descriptors) const {
  constexpr u32 enabled = 1 << 1;
  constexpr u32 accept_multicasts = 1 << 4;  // IPv6 finds neighbours with them
  constexpr u32 accept_broadcasts_without_crc = 1 << 15 | 1 << 26;
  constexpr u32 pad_with_usual_collision_rules = 1 << 3 | 0x0f << 4 | 0x3f << 12;
  device_.enable();
  reset();
  place_ring(receive_queue_, receive_ring, descriptors);
  place_ring(transmit_queue_, transmit_ring, descriptors);
  at(transmit_control) = enabled | pad_with_usual_collision_rules;
  is_igb_ ? start_igb_queues() : start_e1000e_queues();
  at(receive_control) = enabled | accept_multicasts | accept_broadcasts_without_crc;
  set_receive_tail(descriptors - 1);
  device_.use_msi(nic_vector);
}

Mac IntelPort::mac() const {
  Mac mac{};
  for (size_t index = 0; index < mac.size(); ++index)
    mac[index] = at(own_address + index / 4 * 4) >> index % 4 * 8;
  return mac;
}

void IntelPort::set_receive_tail(u32 index) const { at(receive_queue_ + ring_tail) = index; }
void IntelPort::set_transmit_tail(u32 index) const { at(transmit_queue_ + ring_tail) = index; }

void IntelPort::want_interrupt(bool wanted) const {
  constexpr u32 frame_received = 1 << 7;
  if (wanted) at(interrupt_causes) = ~u32{0};
  at(wanted ? unmask_interrupts : mask_interrupts) = frame_received;
}

}  // namespace farseal::kernel
