#include "unikernel/machine/pci.h"

#include <algorithm>

namespace farseal::kernel {
namespace {

// The upper halves of both registers are status bits, which writing a 1 would clear.
constexpr u32 command = 4;
constexpr u32 link_control = 0x10;  // within the PCI Express capability
constexpr u32 without_status = 0xffff;

constexpr u32 memory = 2;
constexpr u32 memory_and_bus_master = 6;
constexpr u32 no_interrupt_line = 0x400;

void add_to_command(const PciDevice& device, u32 bits) {
  device.write(command, (device.read(command) & without_status) | bits);
}

void turn_off_link_power_saving(const PciDevice& device) {
  constexpr u8 pci_express = 0x10;
  constexpr u32 aspm_states = 3;
  const u32 capability = device.find_capability(pci_express);
  if (capability == 0) return;
  const u32 offset = capability + link_control;
  device.write(offset, device.read(offset) & without_status & ~aspm_states);
}

}  // namespace

template <typename Predicate>
std::optional<PciDevice> PciDevice::find_if(u32 buses, Predicate is_wanted) {
  constexpr u32 many_functions = 0x80'0000;
  for (u32 slot = 0; slot < buses * 32; ++slot) {
    for (u32 function = 0; function < 8; ++function) {
      const PciDevice device(0x8000'0000 | slot << 11 | function << 8);
      const bool is_present = device.read(0) != ~u32{0};
      if (is_present && is_wanted(device)) return device;
      if (function == 0 && (!is_present || (device.read(0xc) & many_functions) == 0)) break;
    }
  }
  return std::nullopt;
}

std::optional<PciDevice> PciDevice::find(std::span<const u32> identities, u32 buses, u32 skipped) {
  return find_if(buses, [&](const PciDevice& device) {
    return std::ranges::find(identities, device.read(0)) != identities.end() && skipped-- == 0;
  });
}

// A bridge is on a bus with a lower number than the one behind it.
std::optional<PciDevice> PciDevice::upstream_bridge() const {
  const u32 bus = address_ >> 16 & 0xff;
  return find_if(bus, [&](const PciDevice& device) {
    const bool is_bridge = (device.read(0xc) >> 16 & 0x7f) == 1;
    return is_bridge && (device.read(0x18) >> 8 & 0xff) == bus;
  });
}

void PciDevice::enable_registers() const {
  for (std::optional<PciDevice> device = *this; device; device = device->upstream_bridge())
    add_to_command(*device, memory);
}

void PciDevice::enable() const {
  std::optional<PciDevice> bridge = upstream_bridge();
  // PCI Express wants the lower end first.
  turn_off_link_power_saving(*this);
  if (bridge) turn_off_link_power_saving(*bridge);
  // Firmware may leave this off for a device that it did not boot from, and the bridge then drops its DMA.
  for (; bridge; bridge = bridge->upstream_bridge()) add_to_command(*bridge, memory_and_bus_master);
  add_to_command(*this, memory_and_bus_master | no_interrupt_line);
}

u32 PciDevice::find_capability(u8 kind, u32 after) const {
  u32 offset = (after == 0 ? read(0x34) : read(after) >> 8) & 0xfc;
  while (offset != 0 && (read(offset) & 0xff) != kind) offset = read(offset) >> 8 & 0xfc;
  return offset;
}

}  // namespace farseal::kernel
