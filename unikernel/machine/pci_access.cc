// What a PCI device needs of the machine: its configuration ports, the direct map and the APIC.
#include "unikernel/machine/apic.h"
#include "unikernel/machine/firmware.h"
#include "unikernel/machine/pci.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr u16 address_port = 0xcf8;
constexpr u16 data_port = 0xcfc;

}  // namespace

u32 PciDevice::read(u32 offset) const {
  write_port32(address_port, address_ | offset);
  return read_port<u32>(data_port);
}

void PciDevice::write(u32 offset, u32 value) const {
  write_port32(address_port, address_ | offset);
  write_port32(data_port, value);
}

u64 PciDevice::base_address(u32 bar) const {
  constexpr u32 wide = 4;
  const u32 low = read(0x10 + 4 * bar);
  return round_down(low, 16) | ((low & wide) != 0 ? u64{read(0x14 + 4 * bar)} << 32 : 0);
}

bool PciDevice::is_mappable(u32 bar, u64 bytes) const {
  return base_address(bar) != 0 && fits_within(base_address(bar), bytes, physical_limit);
}

u8* PciDevice::map(u32 bar, u64 bytes, bool is_ram) const {
  const u64 address = base_address(bar);
  if (address == 0) stop(Text("the firmware gave PCI device ", Hex{read(0)}, " no address"));
  if (!fits_within(address, bytes, physical_limit)) {
    stop(Text("the firmware put PCI device ", Hex{read(0)}, " at ", Hex{address},
              ", and the kernel reaches only the first ", physical_limit / gib, " GiB"));
  }
  extend_direct_map(address, address + bytes, is_ram);
  return direct(address);
}

bool PciDevice::use_msi(u8 vector) const {
  constexpr u32 enabled = 1 << 16;
  constexpr u32 wide = 1 << 23;
  const u32 capability = find_capability(5);
  const std::optional<u32> address = interrupt_message_address();
  if (capability == 0 || !address) return false;
  const u32 control = read(capability);
  write(capability + 4, *address);
  if ((control & wide) != 0) write(capability + 8, 0);
  write(capability + ((control & wide) != 0 ? 12 : 8), vector);
  write(capability, control | enabled);
  return true;
}

bool PciDevice::use_msix(u8 vector) const {
  constexpr u32 enabled = u32{1} << 31;
  constexpr u32 all_masked = 1 << 30;
  const u32 capability = find_capability(0x11);
  const std::optional<u32> address = interrupt_message_address();
  if (capability == 0 || !address) return false;
  const u32 table = read(capability + 4);
  const u64 offset = round_down(table, 8);
  write(capability, (read(capability) | enabled) & ~all_masked);
  auto* entry = reinterpret_cast<volatile u32*>(map(table % 8, offset + 16) + offset);
  entry[0] = *address;
  entry[1] = 0;
  entry[2] = vector;
  entry[3] = 0;  // unmasked
  return true;
}

}  // namespace farseal::kernel
